//! A tracepoint's fields as text, by its `format` file:
//!
//! ```text
//!     field:char comm[16];  offset:8;   size:16;  signed:0;
//!     field:pid_t pid;      offset:24;  size:4;   signed:1;
//!
//! print fmt: "comm=%s pid=%d", REC->comm, REC->pid
//! ```
//!
//! The last line is the kernel's own C. Where it needs more than the fields, such as a variable of the kernel,
//! they are listed as `NAME=VALUE` instead.

mod expression;
mod field;
mod parse;
mod printf;
mod value;

use expression::Expression;
use field::Field;
use value::Value;

/// The kernel's longest take about 6 KB.
const MAX_FORMAT: usize = 64 << 10;
/// The kernel gives all of a hit's fields 8 KB.
const MAX_TEXT: usize = 64 << 10;

/// Prints the hits of one tracepoint.
pub struct FieldPrinter {
    fields: Vec<Field>,
    /// The template, and then its arguments.
    arguments: Option<Vec<Expression>>,
}

impl FieldPrinter {
    /// What cannot be understood in `format` is passed over.
    pub fn new(format: &str) -> Self {
        let format = if format.len() > MAX_FORMAT { "" } else { format };
        let (declarations, statement) = format.split_once("\nprint fmt:").unwrap_or((format, ""));
        let fields: Vec<_> = declarations.lines().filter_map(Field::parse).collect();
        Self { arguments: parse::arguments(statement, &fields), fields }
    }

    /// The text of one hit. It may hold any character that the traced program chose.
    pub fn print(&self, hit: &[u8]) -> String {
        self.by_template(hit).unwrap_or_else(|| self.list(hit))
    }

    fn by_template(&self, hit: &[u8]) -> Option<String> {
        let mut values = self.arguments.as_ref()?.iter().map(|argument| argument.value(hit));
        printf::print(&values.next()??.text()?, values)
    }

    fn list(&self, hit: &[u8]) -> String {
        let mut text = String::new();
        for field in self.fields.iter().filter(|field| !field.name.starts_with("common_")) {
            let value = match field.layout.value(hit) {
                None => continue,
                Some(Value::Number(number)) if field.is_pointer => format!("{number:#x}"),
                Some(Value::Number(number)) if field.layout.is_signed() => number.to_string(),
                Some(Value::Number(number)) => (number as u64).to_string(),
                Some(Value::Bytes(bytes)) if !field.is_text => format!("0x{}", hex(&bytes, "")),
                Some(value) => value.text().unwrap_or_default(),
            };
            if text.len() + value.len() > MAX_TEXT {
                break;
            }
            text += &format!("{}={value} ", field.name);
        }
        text.pop();
        text
    }
}

fn hex(bytes: &[u8], separator: &str) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(separator)
}
