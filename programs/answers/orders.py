"""Prices orders. `add_totals` does it a row at a time, where one multiplication of two columns would do."""

import numpy as np
import pandas as pd


def load_orders(count):
    numbers = np.arange(count)
    return pd.DataFrame({"shop": numbers % 50, "price": numbers % 97 + 0.5, "quantity": numbers % 7})


def add_totals(orders):
    orders["total"] = orders.apply(lambda row: row["price"] * row["quantity"], axis=1)


def best_shop(orders):
    return orders.groupby("shop")["total"].sum().idxmax()


orders = load_orders(400_000)
add_totals(orders)
print(best_shop(orders))
