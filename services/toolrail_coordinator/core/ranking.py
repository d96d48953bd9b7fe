"""Which tools a text is about: BM25 over what each tool says of itself, in any language."""

import json
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from toolrail.v1.catalog_pb2 import Tool

_CAMEL_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
# Scripts in which spaces do not mark off words: Thai, kana, Han and Hangul.
_UNSPACED = re.compile(
    "[\u0e01-\u0e4e\u3041-\u30ff\u3400-\u9fff\uac00-\ud7a3\U00020000-\U000323af]+"
)
_QUERY_END = 500
"""How many characters count at each end of a long query."""
_MOST_OF_A_TOOL = 20_000
"""How many characters of a tool's text count."""


class Index:
    """An index in memory, with no file, and no thread beyond those that end with its building."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        import tantivy  # here, so that only a coordinator with a large agent loads it

        self._names = [tool.name for tool in tools]
        self._analyzer = (
            tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple())
            .filter(tantivy.Filter.lowercase())
            .filter(tantivy.Filter.ascii_fold())
            .filter(tantivy.Filter.stopword("english"))
            .filter(tantivy.Filter.stemmer("english"))
            .build()
        )
        fields = tantivy.SchemaBuilder()
        fields.add_text_field("text", tokenizer_name="words", index_option="freq")
        self._schema = fields.build()
        index = tantivy.Index(self._schema)
        index.register_tokenizer("words", self._analyzer)
        # One thread that never runs out of room writes one segment, where a document's number is
        # its tool's place. The room is only a limit: it is not allocated.
        writer = index.writer(heap_size=2**31, num_threads=1)
        for tool in tools:
            writer.add_document(tantivy.Document(text=_spaced(_text_of(tool))))
        writer.commit()
        writer.wait_merging_threads()
        index.reload()
        self._searcher = index.searcher()

    def rank(self, query: str, most: int) -> list[str]:
        """The names of the tools that match at all, best first, and ties in the order given."""
        from tantivy import Occur, Query

        most = min(most, len(self._names))
        if most < 1:
            return []
        if len(query) > 2 * _QUERY_END:
            query = f"{query[:_QUERY_END]} {query[-_QUERY_END:]}"
        terms = dict.fromkeys(self._analyzer.analyze(_spaced(query)))
        any_term = Query.boolean_query(
            [(Occur.Should, Query.term_query(self._schema, "text", term, "freq")) for term in terms]
        )
        found = [address for _, address in self._searcher.search(any_term, most).hits]
        return [self._names[address.doc] for address in found]


def _text_of(tool: Tool) -> str:
    texts = [tool.name, tool.name, tool.description]  # the name counts double

    def collect(schema: dict[str, Any]) -> dict[str, Any]:
        found = [schema.get("description"), schema.get("const")]
        if isinstance(names := schema.get("properties"), dict):
            found += names
        if isinstance(values := schema.get("enum"), list):
            found += values
        texts.extend(each for each in found if isinstance(each, str))
        return schema

    with suppress(ValueError, RecursionError):
        json.loads(tool.parameters, object_hook=collect)
    return " ".join(texts)[:_MOST_OF_A_TOOL]


def _spaced(text: str) -> str:
    """The text with spaces between its terms."""
    text = unicodedata.normalize("NFKC", text).encode(errors="replace").decode()  # no surrogates
    return _UNSPACED.sub(_characters_and_pairs, _CAMEL_HUMP.sub(" ", text))


def _characters_and_pairs(match: re.Match[str]) -> str:
    """Pairs stand in for words, which would take a dictionary to find."""
    run = match[0]
    return " ".join(["", *run, *map(str.__add__, run, run[1:]), ""])
