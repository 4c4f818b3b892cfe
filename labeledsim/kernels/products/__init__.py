"""The one matrix product, on the host or on a device."""
