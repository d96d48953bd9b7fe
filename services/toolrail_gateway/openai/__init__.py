"""Agents as models, behind the API of OpenAI's chat completions."""
