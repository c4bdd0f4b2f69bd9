//! The tables of single events. This one description drives inserting, pruning, shipping and listing them.

use rusqlite::Row;

use super::policy::CAP;
use super::usage;
use crate::event::{Field, Key, Kind, Numbers};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum EventTable {
    Errors,
    Fallbacks,
    Unanswered,
    /// Decisions that are no fallback. They matter least, so they are pruned first.
    Answers,
}

/// The tables of names that the rows of events refer to.
#[derive(Clone, Copy)]
pub(crate) enum NameTable {
    Workers,
    Clients,
}

impl NameTable {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Workers => "_worker_names",
            Self::Clients => "_client_names",
        }
    }
}

/// A column that only some tables have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Column {
    Diagnostic,
    Number(Field),
}

/// A column as its table has it. Routine answers keep several numbers in the two that [`usage`] packs.
#[derive(Clone, Copy)]
pub(crate) enum StoredColumn {
    Plain(Column),
    UsageLow,
    UsageHigh,
}

impl From<Column> for StoredColumn {
    fn from(column: Column) -> Self {
        Self::Plain(column)
    }
}

impl StoredColumn {
    fn name(self) -> &'static str {
        match self {
            Self::Plain(column) => column.name(),
            Self::UsageLow => "usage_low",
            Self::UsageHigh => "usage_high",
        }
    }
}

impl Column {
    pub(crate) fn all() -> impl Iterator<Item = Self> + Clone {
        [Self::Diagnostic].into_iter().chain(Field::NUMBERS.iter().copied().map(Self::Number))
    }

    /// The names of all these columns, for a query.
    pub(crate) fn list() -> String {
        Self::all().map(Self::name).collect::<Vec<_>>().join(", ")
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Diagnostic => "diagnostic",
            Self::Number(field) => field.column(),
        }
    }
}

/// One event's value for each [`Column`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Values {
    /// An error's diagnostic, packed.
    pub diagnostic: i64,
    pub numbers: Numbers,
}

impl Values {
    #[inline]
    pub(crate) fn get(&self, column: impl Into<StoredColumn>) -> Option<i64> {
        match column.into() {
            StoredColumn::Plain(Column::Diagnostic) => Some(self.diagnostic),
            StoredColumn::Plain(Column::Number(field)) => self.numbers.get(field),
            StoredColumn::UsageLow => Some(usage::low(&self.numbers)),
            StoredColumn::UsageHigh => Some(usage::high(&self.numbers)),
        }
    }

    /// Reads the values from a row that has all columns from `first` on.
    pub(crate) fn from_row(row: &Row<'_>, first: usize) -> rusqlite::Result<Self> {
        let mut values =
            Self { diagnostic: row.get::<_, Option<i64>>(first)?.unwrap_or(0), ..Self::default() };
        for (index, &field) in (first + 1..).zip(Field::NUMBERS) {
            values.numbers = values.numbers.with(field, row.get(index)?);
        }
        Ok(values)
    }
}

impl EventTable {
    pub(crate) const ALL: [Self; 4] = [Self::Errors, Self::Fallbacks, Self::Unanswered, Self::Answers];

    pub(crate) fn of<T: AsRef<str>>(key: &Key<T>) -> Self {
        match key.kind {
            Kind::Error => Self::Errors,
            Kind::Unanswered => Self::Unanswered,
            Kind::Decision if key.is_fallback() => Self::Fallbacks,
            Kind::Decision => Self::Answers,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Errors => "_errors",
            Self::Fallbacks => "_fallbacks",
            Self::Unanswered => "_unanswered",
            Self::Answers => "_answers",
        }
    }

    pub(crate) fn kind(self) -> Kind {
        match self {
            Self::Errors => Kind::Error,
            Self::Fallbacks | Self::Answers => Kind::Decision,
            Self::Unanswered => Kind::Unanswered,
        }
    }

    pub(crate) fn has(self, column: Column) -> bool {
        match column {
            Column::Diagnostic => self == Self::Errors,
            Column::Number(field) => field.is_on(self.kind()),
        }
    }

    fn packs(self, column: Column) -> bool {
        self == Self::Answers && matches!(column, Column::Number(field) if usage::holds(field))
    }

    /// Whether the table's rows name a client.
    pub(crate) fn has_client(self) -> bool {
        self != Self::Answers
    }

    /// Selects the name of a row's client.
    pub(crate) fn select_client(self) -> &'static str {
        if self.has_client() { "(SELECT name FROM _client_names WHERE id = client)" } else { "NULL" }
    }

    /// Its columns besides `at_us, seq, series, worker` and `client`.
    pub(crate) fn columns(self) -> impl Iterator<Item = StoredColumn> + Clone {
        let plain = Column::all().filter(move |&column| self.has(column) && !self.packs(column));
        let packed = (self == Self::Answers).then_some([StoredColumn::UsageLow, StoredColumn::UsageHigh]);
        plain.map(Into::into).chain(packed.into_iter().flatten())
    }

    /// Selects [`Column::all`], with null for those that this table lacks.
    pub(crate) fn select_all(self) -> String {
        let columns = Column::all().map(|column| match column {
            Column::Number(field) if self.packs(column) => usage::select(field),
            _ if self.has(column) => column.name().into(),
            _ => "NULL".into(),
        });
        columns.collect::<Vec<_>>().join(", ")
    }

    /// The end of an `INSERT` of so many rows: `at_us, seq, series, worker`, any `client`, and its [`columns`](Self::columns).
    pub(crate) fn insert_rows(self, rows: usize) -> String {
        let names =
            self.has_client().then_some("client").into_iter().chain(self.columns().map(StoredColumn::name));
        let marks = format!(",(?,?,?,?{})", ",?".repeat(names.clone().count())).repeat(rows);
        let names: String = names.flat_map(|name| [", ", name]).collect();
        format!("INTO {} (at_us, seq, series, worker{names}) VALUES {}", self.name(), &marks[1..])
    }

    /// The newest rows, which are never pruned because the deep report reads them.
    pub(crate) fn always_kept(self) -> i64 {
        if self == Self::Answers { 1 } else { CAP + 1 }
    }

    /// The rows that a queue holds before it sheds.
    pub(crate) fn max_queued(self) -> usize {
        if self == Self::Answers { 1 << 18 } else { 1 << 16 }
    }
}
