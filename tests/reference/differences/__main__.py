"""Print the largest differences from R, as the table in docs/accuracy.md."""

import pkgutil
import tempfile
from importlib import import_module
from operator import itemgetter

from tests.reference import differences
from tests.support.server import Server


def format_rows(method, differences_by_label):
    """Yield one Markdown row per R function. Each label is "table, quantity, R function"."""
    by_function = {}
    for label, difference in differences_by_label.items():
        table, _, rest = label.partition(", ")
        quantity, _, function = rest.rpartition(", ")
        by_function.setdefault(function, []).append((table, quantity, difference))
    for function, cases in by_function.items():
        tables = ", ".join(dict.fromkeys(table.partition(" (")[0] for table, *_ in cases))
        quantities = "; ".join(dict.fromkeys(quantity for _, quantity, _ in cases))
        max_difference = max(map(itemgetter(2), cases))
        formatted = f"{max_difference:.0e}" if max_difference else "0"
        yield f"| `{method}` | {function} | {tables} | {quantities} | {formatted} |"


print("| Method | R | Tables | Quantities | Largest difference |\n|---|---|---|---|---|")
with tempfile.TemporaryDirectory() as store, Server(store) as server:
    for name in (module.name for module in pkgutil.iter_modules(differences.__path__)):
        if name != "__main__":
            differences_by_label = import_module(
                f"{differences.__name__}.{name}"
            ).compute_differences(server.api)
            print("\n".join(format_rows(name, differences_by_label)))
