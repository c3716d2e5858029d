"""The mathematics: tensors in, tensors out, in any dimension and with a leading batch axis."""
