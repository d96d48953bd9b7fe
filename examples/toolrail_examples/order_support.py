"""Order support for a small shop, over SQLite. Copy this file to start an app of your own.

toolrail run order_support.py "Please refund 20 dollars for order A17." --user c-17
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import Annotated

from pydantic import Field

from toolrail import Agent, Approval, Context, ToolError, resource, tool

MOST_REFUNDED_WITHOUT_APPROVAL = Decimal(100)  # in one session

SCHEMA = """
CREATE TABLE IF NOT EXISTS orders (
    id TEXT PRIMARY KEY, customer TEXT, item TEXT, status TEXT, cents INTEGER, expected TEXT
);
CREATE TABLE IF NOT EXISTS refunds (
    id TEXT PRIMARY KEY, order_id TEXT REFERENCES orders, cents INTEGER
);
"""
SAMPLE_ORDERS = [  # the last number is days until it is expected
    ("A17", "c-17", "Trail running shoes", "shipped", 8900, 3),
    ("B42", "c-17", "Espresso machine", "delayed", 24900, 10),
    ("C55", "c-17", "Desk lamp", "cancelled", 3450, 5),
    ("D08", "c-23", "Mechanical keyboard", "shipped", 12900, 2),
]


@resource
def database() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(os.environ.get("ORDERS_DATABASE", "orders.sqlite3"))) as db:
        db.row_factory = sqlite3.Row
        db.executescript(SCHEMA)
        with db:
            db.executemany(
                "INSERT OR IGNORE INTO orders VALUES (?, ?, ?, ?, ?, ?)",
                [(*order, str(date.today() + timedelta(days))) for *order, days in SAMPLE_ORDERS],
            )
        yield db


@dataclass
class Order:
    order_id: str
    item: str
    status: str
    total: Decimal
    refunded: Decimal
    expected: date


@dataclass
class Receipt:
    order_id: str
    refunded: Decimal
    status: str = "refunded"


@tool(effect="read", timeout=5)
def get_order(ctx: Context, order_id: str) -> Order:
    """Look up one order's status by its id. Not for refunds.

    Args:
        order_id: The order's id, such as C55.
    """
    order = find_order(ctx, order_id)
    # Working memory outlasts the run, so whoever takes the session over sees what was said.
    ctx.memory[f"status given for {order.order_id}"] = order.status
    return order


@tool(effect="read", timeout=5)
def list_orders(ctx: Context) -> list[Order]:
    """List the customer's orders. Use only if no order id was given."""
    return orders_of_customer(ctx)


def may_refund(ctx: Context, order_id: str, amount: float) -> Approval | None:
    """Large refunds wait for a person, who is never asked about one that breaks the rules."""
    order, dollars = find_order(ctx, order_id), Decimal(str(amount))
    check_refund(order, dollars)
    if refunded_in_session(ctx) + dollars > MOST_REFUNDED_WITHOUT_APPROVAL:
        return Approval(f"Refund {dollars:.2f} dollars for order {order_id} ({order.item}).")
    return None


# The key keeps two refunds of one order from overlapping, on any workers. The refund's id is the
# idempotency key, so an attempt that was interrupted can safely be made again.
@tool(effect="write", key="order:{order_id}", idempotent=True, check=may_refund, timeout=10)
def refund_order(ctx: Context, order_id: str, amount: Annotated[float, Field(gt=0)]) -> Receipt:
    """Refund money for an order. Use only if the customer asks for a refund.

    Args:
        order_id: The order's id, such as C55.
        amount: The amount in dollars.
    """
    db, dollars = ctx.resource(database), Decimal(str(amount))
    if not db.execute("SELECT 1 FROM refunds WHERE id = ?", [ctx.idempotency_key]).fetchone():
        # Again, now that the key is held: another refund may have landed since the check.
        check_refund(find_order(ctx, order_id), dollars)
        with db:
            db.execute(
                "INSERT INTO refunds VALUES (?, ?, ?)",
                [ctx.idempotency_key, order_id, int(dollars * 100)],
            )
    ctx.memory["refunded"] = str(refunded_in_session(ctx) + dollars)
    return Receipt(order_id, round(dollars, 2))


def refunded_in_session(ctx: Context) -> Decimal:
    return Decimal(ctx.memory.get("refunded", 0))


def check_refund(order: Order, dollars: Decimal) -> None:
    """The shop's rules. Each message tells the model what it can say or do instead."""
    if order.status == "cancelled":
        raise ToolError("never_charged", "Nothing was refunded. A cancelled order is not charged.")
    if dollars > (left := order.total - order.refunded):
        raise ToolError(
            "refund_too_large",
            f"Nothing was refunded. At most {left} can be refunded for order {order.order_id}.",
        )
    if dollars != round(dollars, 2):
        raise ToolError("not_whole_cents", "Nothing was refunded. Use at most two decimals.")


def find_order(ctx: Context, order_id: str) -> Order:
    for order in orders_of_customer(ctx):
        if order.order_id == order_id:
            return order
    raise ToolError("order_not_found", f"There is no order {order_id}. Ask to check the number.")


def orders_of_customer(ctx: Context) -> list[Order]:
    """Who the customer is comes from the caller, never from the model."""
    if not ctx.user:
        raise ToolError("not_signed_in", "The customer must sign in before orders can be shown.")
    rows = ctx.resource(database).execute(
        """SELECT orders.*, coalesce(sum(refunds.cents), 0) AS refunded
        FROM orders LEFT JOIN refunds ON order_id = orders.id
        WHERE customer = ? GROUP BY orders.id ORDER BY orders.id""",
        [ctx.user],
    )
    return [
        Order(
            order_id=row["id"],
            item=row["item"],
            status=row["status"],
            total=Decimal(row["cents"]).scaleb(-2),
            refunded=Decimal(row["refunded"]).scaleb(-2),
            expected=date.fromisoformat(row["expected"]),
        )
        for row in rows
    ]


support = Agent(
    name="support",
    instructions="You are the order support agent of an online shop.",
    tools=[get_order, list_orders, refund_order],
    max_steps=6,
    temperature=0,
)
