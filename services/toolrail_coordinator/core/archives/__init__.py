"""Sessions as files: our own lossless format, and OpenAI's transcripts."""
