//! Output for a person.

use std::{
    fmt::Display,
    io::{self, Write},
    time::{Duration, SystemTime},
};

use meshjoin_proto::identity::{Time, escape_unprintable, is_unprintable};
use serde::Serialize;

use super::{Environment, Outcome, log};
use crate::admin::Failure;

/// Whatever is printed may quote a user or a peer.
fn printable_lines(text: impl Display) -> String {
    text.to_string().split('\n').map(|line| escape_unprintable(line) + "\n").collect()
}

/// One line on standard output.
pub fn say(line: impl Display) -> Outcome {
    write(printable_lines(line).as_bytes())
}

pub fn write(bytes: &[u8]) -> Outcome {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush()).map_err(|error| match error.kind() {
        // The reader has what it wanted, as with `| head`.
        io::ErrorKind::BrokenPipe => Failure::new(1, ""),
        _ => Failure::new(1, format!("cannot write the output: {error}")),
    })
}

/// One line on standard error.
pub fn note(line: impl Display) {
    log::write(printable_lines(line).as_bytes());
}

pub fn say_json<T: Serialize>(value: &T) -> Outcome {
    let json = serde_json::to_string(value).map_err(|error| Failure::new(1, error))?;
    let mut line = String::with_capacity(json.len() + 1);
    // These occur only inside strings, where the escape means the same.
    for c in json.chars() {
        if is_unprintable(c) { line += &format!("\\u{:04x}", u32::from(c)) } else { line.push(c) }
    }
    write((line + "\n").as_bytes())
}

impl Environment {
    /// Prints `value` as JSON if that was asked for, or else as `text` words it.
    pub fn report<T: Serialize>(&self, value: &T, text: impl FnOnce(&T) -> String) -> Outcome {
        if self.json { say_json(value) } else { say(text(value)) }
    }
}

/// Rows with their columns aligned.
pub fn columns<const N: usize>(rows: &[[String; N]]) -> String {
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let (spaces, mut text) = (" ".repeat(widths.iter().max().unwrap_or(&0) + 2), String::new());
    for row in rows {
        let start = text.len();
        for (cell, width) in row.iter().zip(widths) {
            text.extend([cell, &spaces[..width + 2 - cell.chars().count()]]);
        }
        text.truncate(start + text[start..].trim_end().len());
        text.push('\n');
    }
    text.pop();
    text
}

pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    columns(&[heading.map(String::from)].into_iter().chain(rows).collect::<Vec<_>>())
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |it| it.to_string())
}

pub fn latency(milliseconds: Option<f32>) -> String {
    or_dash(milliseconds.map(|it| format!("{it:.1} ms")))
}

/// Such as `in 23h` or `5m ago`.
pub fn relative(time: Time) -> String {
    let now = Time::from(SystemTime::now());
    let span = match time.distance(now).max(Duration::from_secs(1)).as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    };
    if time > now { format!("in {span}") } else { format!("{span} ago") }
}
