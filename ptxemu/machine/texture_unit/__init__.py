"""The texture unit: from coordinates to the texels around them, and from those to one blended value.

docs/textures.md states its arithmetic. Formats and modes are run-time data, so each routine is compiled only once.
"""
