//! The C of a `print fmt`, after the preprocessor.

use super::expression::{Expression, apply};
use super::field::{Field, narrowed};

/// With their precedence. Of two that start alike, the longer is first.
const OPERATORS: [(&str, u8); 18] = [
    ("||", 1),
    ("&&", 2),
    ("|", 3),
    ("^", 4),
    ("&", 5),
    ("==", 6),
    ("!=", 6),
    ("<<", 8),
    (">>", 8),
    ("<=", 7),
    (">=", 7),
    ("<", 7),
    (">", 7),
    ("+", 9),
    ("-", 9),
    ("*", 10),
    ("/", 10),
    ("%", 10),
];
/// These two bound the recursion of parsing and of evaluating.
const MAX_NESTING: usize = 100;
const MAX_OPERATORS: usize = 400;

/// `None` if `text` is not a list of the expressions that are known here.
pub(super) fn arguments(text: &str, fields: &[Field]) -> Option<Vec<Expression>> {
    let mut parser = Parser { rest: text.trim_start(), fields, nesting: 0, operators: 0 };
    parser.list().filter(|_| parser.rest.is_empty())
}

struct Parser<'a> {
    /// It starts with no space.
    rest: &'a str,
    fields: &'a [Field],
    nesting: usize,
    operators: usize,
}

impl<'a> Parser<'a> {
    fn take(&mut self, token: &str) -> Option<()> {
        self.rest = self.rest.strip_prefix(token)?.trim_start();
        Some(())
    }

    /// A name or a number.
    fn word(&mut self) -> &'a str {
        let after = self.rest.trim_start_matches(is_in_word);
        let word = &self.rest[..self.rest.len() - after.len()];
        self.rest = after.trim_start();
        word
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Option<Expression>) -> Option<Expression> {
        self.nesting += 1;
        let expression = if self.nesting > MAX_NESTING { None } else { parse(self) };
        self.nesting -= 1;
        expression
    }

    fn list(&mut self) -> Option<Vec<Expression>> {
        let mut items = vec![self.choice()?];
        while self.take(",").is_some() {
            items.push(self.choice()?);
        }
        Some(items)
    }

    fn choice(&mut self) -> Option<Expression> {
        let condition = self.binary(0)?;
        if self.take("?").is_none() {
            return Some(condition);
        }
        let then = self.nested(Self::choice)?;
        self.take(":")?;
        Some(Expression::Choice([condition, then, self.nested(Self::choice)?].into()))
    }

    /// Takes operands for as long as the operators between them bind more tightly than `above`.
    fn binary(&mut self, above: u8) -> Option<Expression> {
        let mut left = self.nested(Self::operand)?;
        while let Some((operator, precedence)) = OPERATORS.into_iter().find(|it| self.rest.starts_with(it.0))
            && precedence > above
        {
            self.take(operator)?;
            let right = self.binary(precedence)?;
            left = self.combine(operator, left, right)?;
        }
        Some(left)
    }

    /// Constants are worked out at once, since the tables of flags have thousands.
    fn combine(&mut self, operator: &'static str, left: Expression, right: Expression) -> Option<Expression> {
        use Expression::{Binary, Number, Unknown};
        match (left, right) {
            (Number(left), Number(right)) => Some(apply(operator, left, right).map_or(Unknown, Number)),
            (Unknown, _) | (_, Unknown) => Some(Unknown),
            (left, right) => {
                self.operators += 1;
                (self.operators <= MAX_OPERATORS).then(|| Binary(operator, [left, right].into()))
            }
        }
    }

    fn operand(&mut self) -> Option<Expression> {
        for (sign, operator, left) in [("-", "-", 0), ("~", "^", -1), ("!", "==", 0)] {
            if self.take(sign).is_some() {
                let right = self.nested(Self::operand)?;
                return self.combine(operator, Expression::Number(left), right);
            }
        }
        if self.rest.starts_with('"') {
            self.string().map(Expression::Text)
        } else if let [b'\'', letter, b'\'', ..] = *self.rest.as_bytes() {
            self.rest = self.rest[3..].trim_start();
            Some(Expression::Number(letter.into()))
        } else if self.take("{").is_some() {
            self.entry()
        } else if self.take("REC->").or_else(|| self.take("(REC)->")).is_some() {
            self.field()
        } else if self.take("(").is_some() {
            self.bracket()
        } else {
            self.named()
        }
    }

    /// Strings that stand side by side are one.
    fn string(&mut self) -> Option<String> {
        let mut text = String::new();
        while let Some(rest) = self.rest.strip_prefix('"') {
            let mut letters = rest.chars();
            loop {
                text.push(match letters.next()? {
                    '"' => break,
                    '\\' => match letters.next()? {
                        'n' => '\n',
                        't' => '\t',
                        other => other,
                    },
                    other => other,
                });
            }
            self.rest = letters.as_str().trim_start();
        }
        Some(text)
    }

    /// What follows a `{`.
    fn entry(&mut self) -> Option<Expression> {
        let items = if self.rest.starts_with('}') { Vec::new() } else { self.list()? };
        self.take("}")?;
        Some(match &items[..] {
            [Expression::Number(number), Expression::Text(name)] => Expression::Entry(*number, name.clone()),
            _ => Expression::Unknown,
        })
    }

    /// What follows a `REC->`.
    fn field(&mut self) -> Option<Expression> {
        let name = self.word();
        let layout = self.fields.iter().find(|field| field.name == name)?.layout;
        if self.take("[").is_none() {
            return Some(Expression::Field(layout));
        }
        let Expression::Number(index) = self.choice()? else { return None };
        self.take("]")?;
        layout.item(index.try_into().ok()?).map(Expression::Field)
    }

    /// What follows a `(`: a cast, or an expression.
    fn bracket(&mut self) -> Option<Expression> {
        let after = self.rest.trim_start_matches(|letter| is_in_word(letter) || " *".contains(letter));
        let name = &self.rest[..self.rest.len() - after.len()];
        if let Some((bits, is_signed)) = integer_type(name).filter(|_| after.starts_with(')')) {
            self.rest = after[1..].trim_start();
            return Some(match self.nested(Self::operand)? {
                Expression::Number(number) => Expression::Number(narrowed(number, bits, is_signed)),
                of => Expression::Cast { bits, is_signed, of: of.into() },
            });
        }
        let inner = self.choice()?;
        self.take(")").map(|()| inner)
    }

    /// A number, a call, or a bare name, which is how the helpers are given a field.
    fn named(&mut self) -> Option<Expression> {
        let word = self.word();
        if word.chars().next()?.is_ascii_digit() {
            let digits = word.trim_end_matches(['u', 'U', 'l', 'L']);
            let number = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
                Some(digits) => u64::from_str_radix(digits, 16),
                None => u64::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }),
            };
            return Some(Expression::Number(number.ok()? as i64));
        } else if self.take("(").is_none() {
            let field = self.fields.iter().find(|field| field.name == word);
            return Some(field.map_or(Expression::Unknown, |field| Expression::Field(field.layout)));
        } else if word == "sizeof" {
            let (name, after) = self.rest.split_once(')')?;
            self.rest = after.trim_start();
            let size = integer_type(name).filter(|_| !name.contains("_t")).map(|(bits, _)| bits / 8);
            return Some(size.map_or(Expression::Unknown, |size| Expression::Number(size.into())));
        }
        let arguments = self.list()?;
        self.take(")").map(|()| Expression::Call(word.into(), arguments))
    }
}

fn is_in_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// The bits of a type, and whether it is signed. A cast to one whose size is not known changes nothing.
fn integer_type(name: &str) -> Option<(u32, bool)> {
    let has = |wanted| name.split(' ').any(|word| word == wanted);
    let last = name.trim().rsplit(' ').next()?.trim_start_matches('_');
    let is_signed = !has("unsigned");
    Some(match last {
        _ if last.ends_with('*') || has("enum") || has("long") => (64, is_signed),
        "u8" | "u16" | "u32" | "u64" | "s8" | "s16" | "s32" | "s64" => {
            (last[1..].parse().ok()?, last.starts_with('s'))
        }
        "uint" => (32, false),
        "ulong" => (64, false),
        "char" => (8, is_signed),
        _ if has("short") => (16, is_signed),
        "int" | "unsigned" => (32, is_signed),
        _ if last.ends_with("_t") => (64, false),
        _ => return None,
    })
}
