"""What a package is called through: its Python module and its C header, both written from the manifest."""
