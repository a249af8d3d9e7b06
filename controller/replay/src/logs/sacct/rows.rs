//! Cuts the output of `sacct` into cells. Slurm quotes nothing, so a job's name may hold a delimiter or a line break.

use super::values::{self, Tres};

/// How far from the top the headings are looked for.
const LINES_SEARCHED: usize = 100;

macro_rules! columns {
    ($($column:ident)+) => {
        /// Each is named as its heading is, apart from the letter case.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Column { $($column),+ }

        const COLUMNS: &[(&str, Column)] = &[$((stringify!($column), Column::$column)),+];
    };
}

columns! {
    JobId JobIdRaw Cluster User Uid Group Account Qos Partition State NodeList
    Submit Eligible Start End Elapsed ElapsedRaw Timelimit TimelimitRaw
    AllocTres ReqTres AllocCpus NCpus ReqCpus AllocNodes NNodes ReqNodes ReqMem
    JobName Comment AdminComment SystemComment Constraints Extra SubmitLine WorkDir StdIn StdOut StdErr
}

impl Column {
    fn named(heading: &str) -> Option<Self> {
        COLUMNS.iter().find(|(name, _)| name.eq_ignore_ascii_case(heading)).map(|&(_, column)| column)
    }

    fn is_free_text(self) -> bool {
        use Column::*;
        [JobName, Comment, AdminComment, SystemComment, Constraints, Extra, SubmitLine, WorkDir, StdIn, StdOut, StdErr]
            .contains(&self)
    }

    /// Whether a cell has the looks of this column. It tells where a free text before it has ended.
    fn could_hold(self, cell: &str) -> bool {
        use Column::*;
        match self {
            JobId | JobIdRaw => cell.starts_with(|c: char| c.is_ascii_digit()),
            Submit | Eligible | Start | End => {
                !cell.is_empty() && (values::is_unknown(cell) || values::moment(cell).is_some())
            }
            Elapsed => values::length(cell).is_some(),
            AllocCpus | NCpus | ReqCpus | NNodes | ElapsedRaw => values::count(cell).is_some(),
            Timelimit => values::is_unknown(cell) || values::length(cell).is_some(),
            TimelimitRaw | Uid => values::is_unknown(cell) || values::count(cell).is_some(),
            AllocTres | ReqTres => cell.is_empty() || Tres::parse(cell).is_some(),
            _ => true,
        }
    }
}

pub struct Header {
    /// Counted from 1.
    line: usize,
    delimiter: String,
    /// `None` for one that a replay has no use for.
    columns: Vec<Option<Column>>,
}

/// By column. What the log lacks is empty.
pub struct Row<'a>([&'a str; COLUMNS.len()]);

impl<'a> Row<'a> {
    pub fn get(&self, column: Column) -> &'a str {
        self.0[column as usize]
    }

    /// The first of these cells that is not empty.
    pub fn first(&self, columns: &[Column]) -> &'a str {
        columns.iter().map(|&column| self.get(column)).find(|cell| !cell.is_empty()).unwrap_or_default()
    }
}

impl Header {
    pub fn find(text: &str) -> Option<Self> {
        (1..).zip(text.lines()).take(LINES_SEARCHED).find_map(|(number, line)| Self::parse(number, line))
    }

    fn parse(number: usize, line: &str) -> Option<Self> {
        let is_in_heading = |c: char| c.is_ascii_alphanumeric();
        let line = line.trim_matches(' ');
        if !line.starts_with(is_in_heading) {
            return None;
        }
        let between = line.trim_start_matches(is_in_heading).split(is_in_heading).next()?.trim_matches(' ');
        let delimiter = if between.is_empty() { " " } else { between };
        let columns: Vec<_> = line.split(delimiter).map(|heading| Column::named(heading.trim())).collect();
        // The words of a title can be those of headings, too.
        let names_jobs = columns.contains(&Some(Column::JobId)) || columns.contains(&Some(Column::JobIdRaw));
        let is_header = names_jobs || (delimiter != " " && columns.iter().flatten().count() >= 2);
        is_header.then(|| Self { line: number, delimiter: delimiter.into(), columns })
    }

    pub fn is_padded(&self) -> bool {
        self.delimiter == " "
    }

    pub fn has(&self, column: Column) -> bool {
        self.columns.contains(&Some(column))
    }

    /// Each with the number of its first line. `None` stands for one whose cells do not go with the headings.
    pub fn rows<'a>(&self, text: &'a str) -> impl Iterator<Item = (usize, Option<Row<'a>>)> {
        let headings = text.lines().nth(self.line - 1).unwrap_or_default();
        let has_free_text = self.columns.iter().flatten().any(|column| column.is_free_text());
        let has_cells = move |line: &str| {
            let is_remark = line.trim().is_empty() || line.starts_with('#') || has_free_text;
            line != headings && (line.contains(&self.delimiter) || !is_remark)
        };
        let lines = (1..).zip(text.lines()).skip(self.line).filter(move |(_, line)| has_cells(line));
        let cells = |line: &'a str| line.split(&self.delimiter).map(str::trim).collect::<Vec<_>>();
        let lines = lines.map(move |(number, line)| (number, cells(line)));
        let mut lines = lines.filter(|(_, cells)| cells.iter().any(|cell| !cell.is_empty())).peekable();
        std::iter::from_fn(move || {
            let (number, mut cells) = lines.next()?;
            let is_short = |cells: &[&str]| has_free_text && cells.len() < self.columns.len();
            // After a line break in a free text, the next line begins with the rest of that.
            while is_short(&cells)
                && let Some((_, rest)) = lines.next_if(|(_, rest)| is_short(rest))
            {
                cells.extend(&rest[1..]);
            }
            Some((number, self.align(&cells)))
        })
    }

    /// Cells beyond the number of headings are pieces of free texts, of which only the first is kept.
    fn align<'a>(&self, cells: &[&'a str]) -> Option<Row<'a>> {
        let mut surplus = cells.len().checked_sub(self.columns.len())?;
        let (mut row, mut skipped) = (Row([""; COLUMNS.len()]), 0);
        for (position, column) in self.columns.iter().enumerate() {
            let Some(column) = *column else { continue };
            row.0[column as usize] = cells[position + skipped];
            if surplus > 0 && column.is_free_text() {
                let pieces = extra_pieces(&self.columns[position + 1..], &cells[position + skipped + 1..], surplus)?;
                (skipped, surplus) = (skipped + pieces, surplus - pieces);
            }
        }
        (surplus == 0).then_some(row)
    }
}

/// How many of the `cells` after a free text still belong to it: the fewest with which the `columns` up to the next
/// free text look right. The last free text takes all of the `surplus`.
fn extra_pieces(columns: &[Option<Column>], cells: &[&str], surplus: usize) -> Option<usize> {
    let Some(next) = columns.iter().position(|column| column.is_some_and(Column::is_free_text)) else {
        return Some(surplus);
    };
    let looks_right = |(column, cell): (&Option<Column>, &&str)| column.is_none_or(|column| column.could_hold(cell));
    (0..=surplus).find(|&pieces| columns[..next].iter().zip(&cells[pieces..]).all(looks_right))
}
