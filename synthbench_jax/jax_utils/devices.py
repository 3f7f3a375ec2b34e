"""List the devices that a call runs on."""

import jax


def list_devices() -> list[jax.Device]:
    """Return the default device if one is set, and otherwise the devices of all processes."""
    default_device = jax.default_device.value
    if default_device is None:
        return jax.devices()
    return jax.devices(default_device) if isinstance(default_device, str) else [default_device]


def list_local_devices() -> list[jax.Device]:
    """Return the devices from `list_devices` that belong to this process."""
    all_devices = list_devices()
    if len(all_devices) == 1:
        return all_devices
    return [device for device in all_devices if device.process_index == jax.process_index()]
