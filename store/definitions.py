"""What a word of the owner's means in SQL."""

from habitd.store.marks import Derived
from habitd.store.records import Record


class Definition(Record):
    """Each SQL part is one expression, whose columns are written as `table.column`."""

    terms: tuple[Derived, ...]  # the phrases that name it; any one is enough
    tables: tuple[Derived, ...]
    measure: Derived | None = None  # such as SUM(orders.amount) / 100.0
    filters: tuple[Derived, ...] = ()  # such as orders.status <> 'refunded'
    joins: tuple[Derived, ...] = ()  # such as orders.customer_id = customers.id

    def __str__(self) -> str:
        named = " or ".join(f'"{term}"' for term in self.terms)
        meant = self.measure or f"the rows of {', '.join(self.tables)}"
        where = f" where {' and '.join(self.filters)}" if self.filters else ""
        return f"{named} means {meant}{where}"
