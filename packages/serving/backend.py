"""Hatchling without its shortcut to the metadata, which skips the hook that adds a dependency."""

from hatchling.build import build_editable, build_sdist, build_wheel

__all__ = ["build_editable", "build_sdist", "build_wheel"]
