"""The tools that the conformance suite's scenarios call, as an ordinary app."""

import asyncio
import io
import wave

from toolrail import Context, File, Tool, ToolError, tool

PIXEL = bytes.fromhex(
    "89504e470d0a1a0a0000000d4948445200000001000000010806000000"
    "1f15c4890000000d4944415478da63fccfc0500f000485018084a98c210000000049454e44ae426082"
)


@tool(effect="read")
async def test_simple_text() -> str:
    """Give some text."""
    return "This is a simple text response for testing."


@tool(effect="read")
async def test_image_content() -> File:
    """Give an image."""
    return File(PIXEL, "image/png")


@tool(effect="read")
async def test_audio_content() -> File:
    """Give a moment of silence."""
    with wave.open(recording := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16))
    return File(recording.getvalue(), "audio/wav")


@tool(effect="read")
async def test_embedded_resource() -> File:
    """Give a text file."""
    return File(b"This is an embedded resource content.", "text/plain")


@tool(effect="read")
async def test_multiple_content_types() -> list[File]:
    """Give an image and a JSON file."""
    return [File(PIXEL, "image/png"), File(b'{"test":"data","value":123}', "application/json")]


@tool(effect="read")
async def test_error_handling() -> str:
    """Fail."""
    raise ToolError("on_purpose", "This tool intentionally returns an error for testing")


@tool(effect="read")
async def test_tool_with_progress(ctx: Context) -> str:
    """Report progress three times, slowly enough that no report replaces another."""
    for fraction in (0, 0.5, 1):
        ctx.progress("working", fraction)
        await asyncio.sleep(1)
    return "Done."


json_schema = Tool(
    name="json_schema_2020_12_tool",
    description="Tool with JSON Schema 2020-12 features",
    parameters={
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"address": {"type": "object", "properties": {"city": {"type": "string"}}}},
        "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
        "additionalProperties": False,
    },
    function=lambda **arguments: arguments,
    effect="read",
)
