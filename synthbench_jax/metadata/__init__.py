"""Write the metadata of a dataset, and read it back for replay."""
