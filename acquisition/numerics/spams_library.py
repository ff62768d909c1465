"""Import on use of SPAMS, which is slow to load and is not installed on platforms that have no wheel."""

from types import ModuleType

from devices.extras import import_optional


def import_spams() -> ModuleType:
    return import_optional("spams", "spams")
