"""Cards, studies, packing, pads and Paillier. Pure: no files or network."""
