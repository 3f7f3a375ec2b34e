"""Seeds, keys and samplers. Any edit here can change `STREAM_VERSION`."""
