from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from toolrail import tool

LONG = "0." + "123456789" * 4


class Line(BaseModel):
    price: Decimal


@tool
def order(lines: list[Line], note: str = "", weight: float = 0, extra: Any = None): ...


def test_a_decimal_gets_every_digit_of_a_number_and_other_values_are_as_they_were():
    others = f'"note": "\\" {LONG}", "weight": {LONG}, "extra": [9{LONG}, {10**400}]'
    assert order.parse(f'{{"lines": [{{"price": {LONG}}}], {others}}}') == {
        "lines": [Line(price=Decimal(LONG))],
        "note": f'" {LONG}',
        "weight": float(LONG),
        "extra": [float(f"9{LONG}"), 10**400],
    }
