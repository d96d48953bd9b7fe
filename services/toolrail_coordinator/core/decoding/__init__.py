"""From a model server's bytes to calls and values. Only what has one reading is repaired.

In the order that a reply passes through them:

- `sse`, then `chunks`: bytes to events, and an event to its JSON.
- `fragments`: a stream's fragments to calls.
- `text_calls`, with `passages`, `quoting` and `formats`: calls that were left in the text.
- `arguments`, with `literals` and `values`: a call's text to a JSON object.
- `conversions`: values of the wrong type to those that the schema asks for.
"""
