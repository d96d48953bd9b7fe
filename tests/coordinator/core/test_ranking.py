import json
import subprocess
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.coordinator.core.seeded import seeded
from toolrail.v1.catalog_pb2 import Tool
from toolrail_coordinator.core.ranking import Index

# A model-written catalog: each tool's description and a question for it, in English and in Chinese.
PARALLEL = [
    (
        ("Look up the status of an order", "What is the status of my order?"),
        ("查询订单的状态", "我的订单现在是什么状态"),
    ),
    (
        ("Cancel an order that has not shipped", "Please cancel the order I placed today"),
        ("取消尚未发货的订单", "请帮我取消今天下的订单"),
    ),
    (
        ("Refund a payment to the customer", "It arrived broken and I want a refund"),
        ("把款项退还给客户即办理退款", "东西到了就是坏的我要退款"),
    ),
    (
        ("Change the delivery address of an order", "I moved, can you use my new address?"),
        ("修改订单的收货地址", "我搬家了能换成新地址吗"),
    ),
    (
        ("Get the weather forecast for a city", "How is the weather in Hangzhou tomorrow?"),
        ("获取城市的天气预报", "明天杭州天气怎么样"),
    ),
    (
        ("Book a flight between two cities", "I need to book flights to Chengdu"),
        ("预订两个城市之间的机票", "我要订去成都的机票"),
    ),
    (
        ("Book a hotel room in a city", "Find me a hotel for two nights"),
        ("预订城市里的酒店房间", "帮我找一家酒店住两晚"),
    ),
    (
        ("Convert money at the current exchange rate", "What is the exchange rate of the euro?"),
        ("按当前汇率换算货币", "欧元的汇率是多少"),
    ),
    (
        ("Send an email to a contact", "Email the report to my manager"),
        ("给联系人发送电子邮件", "把报告用邮件发给经理"),
    ),
    (
        ("Add a meeting to the calendar", "Set up a meeting on Friday"),
        ("在日历中添加会议", "周五安排一个会议"),
    ),
    (
        ("Look up the balance of an account", "How much is left in my account?"),
        ("查询账户的余额", "我的账户里还剩多少钱"),
    ),
    (
        ("Reset the password of an account", "I forgot my account's password"),
        ("重置账户的密码", "我忘记账户密码了"),
    ),
]


def described(*descriptions):
    return Index([Tool(name=f"t{at}", description=each) for at, each in enumerate(descriptions)])


@pytest.mark.parametrize("language", [0, 1], ids=["English", "Chinese"])
def test_each_question_has_its_tool_in_the_best_two_of_a_catalog_of_both_languages(language):
    index = described(*(description for pair in PARALLEL for description, _ in pair))
    for at, pair in enumerate(PARALLEL):
        _, question = pair[language]
        assert f"t{2 * at + language}" in index.rank(question, 2), question


@pytest.mark.parametrize(
    ("description", "query"),
    [
        ("Lists invoices", "INVOICE"),
        ("Finds a café", "cafe"),
        ("导出PDF文件", "as a pdf"),
        ("Exports a PDF", "请导出\uff30\uff24\uff26吧"),
        ("查找图书", "书"),
        ("天気予報を調べます", "明日の天気は"),
        ("주문을 취소합니다", "취소해 주세요"),
        ("Отменить заказ", "ОТМЕНИТЬ"),
    ],
)
def test_a_word_matches_however_it_is_written(description, query):
    assert described("Something else", description).rank(query, 5) == ["t1"]


def test_a_chinese_word_outranks_its_characters_in_another_order():
    assert described("海上", "上海").rank("上海", 5) == ["t1", "t0"]


@pytest.mark.parametrize(
    "name", ["get_http_status", "getHTTPStatus", "GetHttpStatus", "http.status", "http-status"]
)
def test_a_name_is_found_by_each_word_and_as_it_is(name):
    index = Index([Tool(name="other"), Tool(name=name)])
    assert [index.rank(query, 5) for query in ("http", "status", name)] == [[name]] * 3


def test_parameters_count_at_any_depth_and_the_keywords_of_their_schema_do_not():
    size = {"description": "In inches", "anyOf": [{"enum": ["small", 7]}, {"const": "huge"}]}
    schema = {
        "type": "object",
        "properties": {"pizzas": {"type": "array", "items": {"$ref": "#/$defs/P"}}},
        "$defs": {"P": {"properties": {"crustSize": size}}},
    }
    index = Index([Tool(name="t", parameters=json.dumps(schema))])
    for query in ("pizza", "crust", "inch", "small", "huge"):
        assert index.rank(query, 5) == ["t"], query
    assert index.rank("type object array properties description enum", 5) == []


def test_a_parameter_may_be_named_like_a_keyword():
    schema = {"properties": {"description": {"type": "string"}}}
    index = Index([Tool(name="t", parameters=json.dumps(schema))])
    assert (index.rank("description", 5), index.rank("type", 5)) == (["t"], [])


@pytest.mark.parametrize(
    "parameters", ["", "{", "[" * 100_000, '{"description": "\\ud800"}'], ids=range(4)
)
def test_a_tool_with_unreadable_parameters_is_found_by_its_name(parameters):
    assert Index([Tool(name="refund", parameters=parameters)]).rank("refund", 5) == ["refund"]


def test_ties_keep_the_order_given_in_a_large_catalog():
    words = ["red", "green", "blue", "cyan", "pink", "grey", "teal"]
    index = described(*(" ".join(words[: 1 + at % 7]) for at in range(3500)))
    assert index.rank(" ".join(words), 400) == [f"t{at}" for at in range(6, 2800, 7)]


@pytest.mark.parametrize("query", ["", " ", "the", "\0", "\ud800", '"(*', "text:[a TO z]"])
def test_a_query_with_no_known_word_finds_nothing(query):
    assert described("Refunds the order").rank(query, 5) == []


def test_query_syntax_is_only_text():
    assert described("refund").rank('NOT -refund\0^2 AND "', 5) == ["t0"]


def test_no_more_are_returned_than_are_asked_for_or_exist():
    index = described("refund", "refund")
    assert [len(index.rank("refund", most)) for most in (-1, 0, 1, 10**30)] == [0, 0, 1, 2]
    assert Index([]).rank("refund", 5) == []


def test_only_the_ends_of_a_huge_query_are_read():
    index = described("first", "middle", "last")
    filler = "填充 " * 2**21
    query = f"first {filler} middle {filler} last"
    started = time.thread_time()
    assert index.rank(query, 5) == ["t0", "t2"]
    assert time.thread_time() - started < 0.1


def test_the_library_is_not_loaded_until_an_index_is_built():
    code = "import sys, toolrail_coordinator.core.ranking; print('tantivy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


words = st.lists(st.sampled_from(["red", "green", "blue", "订单", "天气"]), max_size=5)


@seeded
@given(st.lists(words, max_size=12), words, st.integers(0, 12))
def test_a_ranking_is_the_start_of_one_order_of_all_the_tools_that_match(tools, asked, most):
    descriptions, query = [" ".join(each) for each in tools], " ".join(asked)
    ranked = described(*descriptions).rank(query, len(tools))
    places = [int(name[1:]) for name in ranked]
    assert sorted(places) == [at for at, each in enumerate(tools) if set(each) & set(asked)]
    for description in descriptions:
        tied = [at for at in places if descriptions[at] == description]
        assert tied == sorted(tied)
    assert described(*descriptions).rank(query, most) == ranked[:most]


@seeded
@given(st.text(), st.text(st.characters(exclude_categories=[])))
def test_no_text_hides_a_word_that_is_shared(description, query):
    assert described(f"{description} refund").rank(f"{query} refund", 5) == ["t0"]
