"""GEMMs on tensor cores: instruction selection, operands, waits and the epilogue."""
