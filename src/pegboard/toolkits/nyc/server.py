"""The tool definitions. What needs the city's data is in `answers`, which is imported at first use."""

import json
from typing import Annotated

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import CallToolResult, TextContent, ToolAnnotations
from pydantic import Field

from pegboard.errors import PegboardError
from pegboard.toolkits.nyc import results, stations

Address = Annotated[str, Field(description="Street address with its borough or ZIP code")]
Latitude = Annotated[float, Field(description="Latitude, near 40.7")]
Longitude = Annotated[float, Field(description="Longitude, near -74.0")]


def build() -> MCPServer:
    server = MCPServer("nyc")
    tool = server.tool(annotations=ToolAnnotations(read_only_hint=True))

    @tool
    async def convert_address_to_point(address: Address) -> Annotated[CallToolResult, results.Place]:
        """Get the latitude and longitude of a New York City address."""
        raise ToolError("The city's data is not loaded.")

    @tool
    async def get_police_precinct(lat: Latitude, lng: Longitude) -> Annotated[CallToolResult, results.Precinct]:
        """Get the number of the NYPD precinct at a latitude and longitude."""
        raise ToolError("The city's data is not loaded.")

    @tool
    async def get_precinct_info(precinct_number: int) -> Annotated[CallToolResult, results.PrecinctInfo]:
        """Get the name, phone and address of an NYPD precinct from its number."""
        try:
            data = {**stations.station_of(precinct_number).details, "data_date": stations.DATE}
        except PegboardError as error:
            raise ToolError(str(error)) from None
        return CallToolResult(content=[TextContent(type="text", text=json.dumps(data))], structured_content=data)

    @tool
    async def find_police_station(address: Address) -> Annotated[CallToolResult, results.PoliceStation]:
        """Find the closest police station to a New York City address, with its phone number."""
        raise ToolError("The city's data is not loaded.")

    @tool
    async def find_closest_restroom(
        lat: float | None = None,
        lng: float | None = None,
        address: str | None = None,
        open_now: bool = False,
        accessible: bool = False,
        changing_station: bool = False,
    ) -> Annotated[CallToolResult, results.ClosestRestroom]:
        """Find the closest public restroom (toilet, bathroom) in New York City. Give lat and lng, or an address."""
        raise ToolError("The city's data is not loaded.")

    return server
