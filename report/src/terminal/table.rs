//! The table that every command prints.

use std::io::{self, Write};

use pilotlight_profile::text::printable;
use unicode_width::UnicodeWidthStr;

use super::{Screen, Shorten, Style, style, wrap};

/// No column is squeezed to less. In a window that is narrower still, lines run over.
const LEAST_WIDTH: usize = 8;

/// A column's heading and look, and how it gives way in a narrow window.
#[derive(Clone, Debug)]
pub struct Column {
    heading: String,
    is_right: bool,
    style: Style,
    /// The number of spaces before it.
    gap: usize,
    least_width: usize,
    squeeze: Option<Squeeze>,
    /// The width that a squeezed column keeps for as long as another one can leave.
    wanted_width: usize,
    leaves: Option<Leave>,
}

#[derive(Clone, Copy, Debug)]
enum Squeeze {
    Shorten(Shorten),
    Wrap,
}

/// How a column leaves a table that is too wide. The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Leave {
    Below,
    Hidden { turn: u8 },
}

impl Column {
    /// For text.
    pub fn left(heading: impl Into<String>) -> Self {
        Self {
            heading: printable(&heading.into()).into_owned(),
            is_right: false,
            style: style::PLAIN,
            gap: 2,
            least_width: 0,
            squeeze: None,
            wanted_width: 0,
            leaves: None,
        }
    }

    /// For figures.
    pub fn right(heading: impl Into<String>) -> Self {
        Self { is_right: true, ..Self::left(heading) }
    }

    /// The style of cells that have none of their own.
    pub fn style(self, style: Style) -> Self {
        Self { style, ..self }
    }

    /// Its cells may be shortened: to `wanted_width`, and further once no column is left to hide.
    pub fn shorten(self, how: Shorten, wanted_width: usize) -> Self {
        Self { squeeze: Some(Squeeze::Shorten(how)), wanted_width, ..self }
    }

    /// The same, but its cells are prose, and take more lines.
    pub fn wrap(self, wanted_width: usize) -> Self {
        Self { squeeze: Some(Squeeze::Wrap), wanted_width, ..self }
    }

    /// It may be hidden, and a last line then says so. Columns go in the order of their `turn`.
    pub fn optional(self, turn: u8) -> Self {
        Self { leaves: Some(Leave::Hidden { turn }), ..self }
    }

    /// Before any column is hidden, each of its cells moves under its row, after the heading. One
    /// that is empty or `-` takes no line.
    pub fn or_below(self) -> Self {
        Self { leaves: Some(Leave::Below), ..self }
    }

    /// It has at least this width, and one space before it in place of two.
    pub fn padded_to(self, least_width: usize) -> Self {
        Self { least_width, gap: 1, ..self }
    }
}

/// One text in a table.
#[derive(Clone, Debug)]
pub struct Cell {
    text: String,
    style: Option<Style>,
}

impl Cell {
    pub fn styled(text: impl AsRef<str>, style: Style) -> Self {
        Self { style: Some(style), ..text.into() }
    }
}

impl<T: AsRef<str>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self { text: printable(text.as_ref()).into_owned(), style: None }
    }
}

/// Rows in aligned columns. If no column has a heading, there is no line for them.
#[derive(Debug)]
pub struct Table {
    columns: Vec<Column>,
    rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new(columns: impl IntoIterator<Item = Column>) -> Self {
        Self { columns: columns.into_iter().collect(), rows: Vec::new() }
    }

    /// Adds a row. Cells that are missing at its end are empty.
    pub fn row(&mut self, cells: impl IntoIterator<Item = impl Into<Cell>>) {
        let mut cells = Vec::from_iter(cells.into_iter().map(Into::into));
        cells.resize(self.columns.len(), "".into());
        self.rows.push(cells);
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn write(&self, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
        let widths = self.widths(screen.width.unwrap_or(usize::MAX));
        let gone = || self.columns.iter().enumerate().filter(|&(index, _)| widths[index].is_none());
        if self.columns.iter().any(|column| !column.heading.is_empty()) {
            let heading = |column: &Column| Cell::styled(&column.heading, style::STRONG);
            let headings = Vec::from_iter(self.columns.iter().map(heading));
            self.write_row(&headings, &widths, screen, out)?;
        }
        for row in &self.rows {
            self.write_row(row, &widths, screen, out)?;
            for (index, column) in gone().filter(|(_, column)| column.leaves == Some(Leave::Below))
            {
                write_below(column, &row[index], screen, out)?;
            }
        }
        let hidden = gone().filter(|(_, column)| column.leaves != Some(Leave::Below));
        let hidden = Vec::from_iter(hidden.map(|(_, column)| &*column.heading)).join(", ");
        if hidden.is_empty() {
            return Ok(());
        }
        let text = format!("no room for {hidden} (widen the window, or pipe this)");
        screen.write_styled(out, style::FAINT, &text)
    }

    /// Each column's width in a window, or `None` for one that has to leave.
    fn widths(&self, window: usize) -> Vec<Option<usize>> {
        let columns = &self.columns;
        let natural = |(index, column): (usize, &Column)| {
            let widest = self.rows.iter().map(|row| row[index].text.width()).max();
            Some(widest.unwrap_or(0).max(column.heading.width()).max(column.least_width))
        };
        let mut kept = Vec::from_iter(columns.iter().enumerate().map(natural));
        let wanted = |column: &Column| column.wanted_width.max(column.heading.width());
        loop {
            let mut widths = kept.clone();
            if self.squeeze(&mut widths, window, wanted) {
                return widths;
            }
            let present = (0..columns.len()).filter(|&index| kept[index].is_some());
            let next = present.filter_map(|index| Some((columns[index].leaves?, index))).min();
            let Some((_, index)) = next else {
                self.squeeze(&mut widths, window, |column| column.heading.width().max(LEAST_WIDTH));
                return widths;
            };
            kept[index] = None;
        }
    }

    /// Narrows the widest columns, none below its `floor`, and says whether the table then fits.
    fn squeeze(
        &self,
        widths: &mut [Option<usize>],
        window: usize,
        floor: impl Fn(&Column) -> usize,
    ) -> bool {
        let present = self.columns.iter().zip(&*widths).filter_map(|(c, w)| Some((c.gap, (*w)?)));
        let with_gap = |(position, (gap, width))| if position == 0 { width } else { gap + width };
        let mut excess = present.enumerate().map(with_gap).sum::<usize>().saturating_sub(window);
        while excess > 0 {
            let spare = self.columns.iter().zip(&mut *widths).filter_map(|(column, width)| {
                width.as_mut().filter(|width| column.squeeze.is_some() && **width > floor(column))
            });
            let Some(widest) = spare.max_by_key(|width| **width) else { return false };
            *widest -= 1;
            excess -= 1;
        }
        true
    }

    fn write_row(
        &self,
        cells: &[Cell],
        widths: &[Option<usize>],
        screen: Screen,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let parts = self.columns.iter().zip(cells).zip(widths);
        let parts = Vec::from_iter(parts.filter_map(|((column, cell), &width)| {
            let lines = lines_of(column, cell, width?);
            Some((column, cell.style.unwrap_or(column.style), width?, lines))
        }));
        let height = parts.iter().map(|(.., lines)| lines.len()).max().unwrap_or(0);
        for number in 0..height {
            let mut line = String::new();
            for (position, (column, style, width, lines)) in parts.iter().enumerate() {
                let text = lines.get(number).map_or("", |text| text);
                let gap = if position == 0 { 0 } else { column.gap };
                let padding = width.saturating_sub(text.width());
                let (before, after) = if column.is_right { (padding, 0) } else { (0, padding) };
                line += &" ".repeat(gap + before);
                line += &screen.paint(*style, text);
                line += &" ".repeat(after);
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

fn lines_of(column: &Column, cell: &Cell, width: usize) -> Vec<String> {
    match column.squeeze {
        Some(Squeeze::Shorten(how)) => vec![how.apply(&cell.text, width)],
        Some(Squeeze::Wrap) => wrap(&cell.text, width).into_iter().map(String::from).collect(),
        None => vec![cell.text.clone()],
    }
}

fn write_below(
    column: &Column,
    cell: &Cell,
    screen: Screen,
    out: &mut dyn Write,
) -> io::Result<()> {
    if matches!(&*cell.text, "" | "-") {
        return Ok(());
    }
    let label = format!("  {}: ", column.heading.to_lowercase());
    let indent = label.width();
    let width = screen.width.unwrap_or(usize::MAX).saturating_sub(indent).max(LEAST_WIDTH);
    let style = cell.style.unwrap_or(column.style);
    let lines = lines_of(column, cell, width);
    let lines = Vec::from_iter(lines.iter().map(|line| screen.paint(style, line)));
    let text = lines.join(&format!("\n{:indent$}", ""));
    writeln!(out, "{}{text}", screen.paint(style::FAINT, &label))
}
