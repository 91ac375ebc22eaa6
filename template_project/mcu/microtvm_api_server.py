"""The Project API server of microrig's microcontroller platform."""

from microrig import server

server.serve_platform("mcu", __file__)
