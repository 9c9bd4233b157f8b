"""The probe's statistics for any PyTorch model, taken by hooks."""
