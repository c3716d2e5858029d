"""The reference atlas, its regions, and where atlases come from."""
