"""Small parts that the blocks are built from. All vendor cells are here."""
