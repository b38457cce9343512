"""The stages that read users' files and write them into the store as datasets."""
