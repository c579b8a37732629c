"""Check a kernel and bring it to one form, so that its spelling does not decide its speed."""
