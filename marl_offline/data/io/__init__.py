"""Loading, converting and downloading, within limits."""
