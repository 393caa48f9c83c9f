//! Python's pickles, as far as CIFAR's use them: a dictionary of lists, texts, numbers and NumPy arrays.
//!
//! A pickle is a program. Nothing in it is run here: a call is only noted, and a name other than those with which
//! NumPy describes an array is refused. Values refer to each other by index, so memory stays in proportion to the file.

use std::borrow::Cow;
use std::collections::HashMap;

use super::element::Element;

const KNOWN_NAMES: [&str; 6] = ["_reconstruct", "ndarray", "dtype", "_frombuffer", "scalar", "encode"];
const DAMAGED: &str = "is a damaged pickle";

type Id = usize;

enum Node<'a> {
    /// `None`, and what else is of no use here.
    Other,
    Integer(i64),
    Bytes(&'a [u8]),
    /// In UTF-8.
    Text(&'a [u8]),
    /// A list or a tuple. A dictionary has its keys and values in turn.
    Items(Vec<Id>),
    Name(&'static str),
    Call {
        callee: Id,
        arguments: Id,
        state: Option<Id>,
    },
}

pub struct Pickle<'a> {
    nodes: Vec<Node<'a>>,
    root: Id,
}

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    nodes: Vec<Node<'a>>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
}

impl<'a> Machine<'a> {
    fn take(&mut self, len: usize) -> Result<&'a [u8], String> {
        Ok(self.rest.split_off(..len).ok_or("is cut short")?)
    }

    fn number(&mut self, width: usize) -> Result<usize, String> {
        Ok(self.take(width)?.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// What follows its own length, which has `width` bytes.
    fn counted(&mut self, width: usize) -> Result<&'a [u8], String> {
        self.number(width).and_then(|len| self.take(len))
    }

    fn line(&mut self) -> Result<&'a [u8], String> {
        let len = self.rest.iter().position(|&byte| byte == b'\n').ok_or("is cut short")?;
        Ok(&self.take(len + 1)?[..len])
    }

    fn pop(&mut self) -> Result<Id, String> {
        Ok(self.stack.pop().ok_or(DAMAGED)?)
    }

    fn last(&mut self, count: usize) -> Result<Vec<Id>, String> {
        Ok(self.stack.split_off(self.stack.len().checked_sub(count).ok_or(DAMAGED)?))
    }

    fn marked(&mut self) -> Result<Vec<Id>, String> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark));
        self.last(count.ok_or(DAMAGED)?)
    }

    fn top(&mut self) -> Result<&mut Node<'a>, String> {
        Ok(&mut self.nodes[*self.stack.last().ok_or(DAMAGED)?])
    }

    fn name(module: &[u8], name: &[u8]) -> Result<Node<'a>, String> {
        let is_known = |known: &&str| {
            known.as_bytes() == name
                && (module == b"_codecs" || module.split(|&byte| byte == b'.').next() == Some(b"numpy"))
        };
        let refuse = || {
            format!(
                "is a pickle that would call {}.{}, but only plain data is read",
                module.escape_ascii(),
                name.escape_ascii()
            )
        };
        KNOWN_NAMES.into_iter().find(is_known).map(Node::Name).ok_or_else(refuse)
    }

    /// Returns the value that an instruction makes, if it makes one.
    fn step(&mut self, code: u8) -> Result<Option<Node<'a>>, String> {
        let integer = |bytes: &[u8]| {
            let sign = if bytes.last().is_some_and(|&byte| byte >= 0x80) { -1 } else { 0 };
            if bytes.len() > 8 {
                Node::Other
            } else {
                Node::Integer(bytes.iter().rfold(sign, |number, &byte| number << 8 | i64::from(byte)))
            }
        };
        Ok(Some(match code {
            b'N' => Node::Other,
            0x88 | 0x89 => Node::Integer((code == 0x88).into()),
            b'G' => self.take(8).map(|_| Node::Other)?,
            b'K' | b'M' => Node::Integer(self.number(if code == b'K' { 1 } else { 2 })? as i64),
            b'J' => integer(self.take(4)?),
            0x8a => integer(self.counted(1)?),
            b'U' | b'C' => Node::Bytes(self.counted(1)?),
            b'T' | b'B' => Node::Bytes(self.counted(4)?),
            0x8e | 0x96 => Node::Bytes(self.counted(8)?),
            0x8c => Node::Text(self.counted(1)?),
            b'X' => Node::Text(self.counted(4)?),
            0x8d => Node::Text(self.counted(8)?),
            b']' | b')' | b'}' => Node::Items(Vec::new()),
            b't' | b'l' | b'd' => Node::Items(self.marked()?),
            0x85..=0x87 => Node::Items(self.last(usize::from(code - 0x84))?),
            b'c' => Self::name(self.line()?, self.line()?)?,
            0x93 => match [self.pop()?, self.pop()?].map(|id| &self.nodes[id]) {
                [Node::Text(name), Node::Text(module)] => Self::name(module, name)?,
                _ => return Err(DAMAGED.into()),
            },
            b'R' => Node::Call { arguments: self.pop()?, callee: self.pop()?, state: None },
            _ => return self.change(code).map(|()| None),
        }))
    }

    fn change(&mut self, code: u8) -> Result<(), String> {
        match code {
            0x80 => _ = self.take(1)?,
            0x95 => _ = self.take(8)?,
            0x98 => {}
            b'(' => self.marks.push(self.stack.len()),
            b'q' | b'r' | 0x94 => {
                let key = if code == 0x94 { self.memo.len() } else { self.number(if code == b'q' { 1 } else { 4 })? };
                self.memo.insert(key, *self.stack.last().ok_or(DAMAGED)?);
            }
            b'h' | b'j' => {
                let key = self.number(if code == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key).ok_or(DAMAGED)?);
            }
            b'a' | b's' | b'e' | b'u' => {
                let more = if matches!(code, b'e' | b'u') {
                    self.marked()?
                } else {
                    self.last(if code == b'a' { 1 } else { 2 })?
                };
                let Node::Items(items) = self.top()? else { return Err(DAMAGED.into()) };
                items.extend(more);
            }
            b'b' => {
                let given = self.pop()?;
                let Node::Call { state, .. } = self.top()? else { return Err(DAMAGED.into()) };
                *state = Some(given);
            }
            _ => return Err(format!("is a pickle with the instruction {code:#04x}, but only plain data is read")),
        }
        Ok(())
    }
}

impl<'a> Pickle<'a> {
    /// An error goes on from the file's name.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, String> {
        let mut machine = Machine { rest: bytes, ..Machine::default() };
        loop {
            let code = machine.take(1)?[0];
            if code == b'.' {
                return Ok(Self { root: machine.pop()?, nodes: machine.nodes });
            } else if let Some(node) = machine.step(code)? {
                machine.stack.push(machine.nodes.len());
                machine.nodes.push(node);
            }
        }
    }

    /// The value of the first of `keys` that the dictionary has.
    pub fn get(&self, keys: &[&str]) -> Option<Id> {
        let (pairs, _) = self.items(self.root)?.as_chunks();
        keys.iter().find_map(|key| {
            pairs.iter().find(|&&[own, _]| self.written(own) == Some(key.as_bytes())).map(|&[_, value]| value)
        })
    }

    fn items(&self, id: Id) -> Option<&[Id]> {
        if let Node::Items(items) = &self.nodes[id] { Some(items) } else { None }
    }

    fn call(&self, id: Id) -> Option<(&str, &[Id], &[Id])> {
        let Node::Call { callee, arguments, state } = self.nodes[id] else { return None };
        let Node::Name(name) = self.nodes[callee] else { return None };
        Some((name, self.items(arguments)?, state.and_then(|state| self.items(state)).unwrap_or_default()))
    }

    /// A text or bytes, as the file has them.
    fn written(&self, id: Id) -> Option<&'a [u8]> {
        let id = if let Some(("encode", &[text, _], _)) = self.call(id) { text } else { id };
        if let Node::Bytes(bytes) | Node::Text(bytes) = self.nodes[id] { Some(bytes) } else { None }
    }

    /// In the old protocols, Python 3 writes bytes as a text to be encoded in Latin-1.
    fn bytes(&self, id: Id) -> Option<Cow<'a, [u8]>> {
        match self.nodes[id] {
            Node::Bytes(bytes) => Some(bytes.into()),
            _ => str::from_utf8(self.written(id)?).ok()?.chars().map(|char| u8::try_from(char).ok()).collect(),
        }
    }

    fn short_text(&self, id: Id) -> Option<String> {
        self.written(id).filter(|text| text.len() <= 256).map(|text| String::from_utf8_lossy(text).into())
    }

    pub fn texts(&self, id: Id) -> Option<Vec<String>> {
        self.items(id)?.iter().map(|&item| self.short_text(item)).collect()
    }

    fn element(&self, id: Id) -> Option<Element> {
        let ("dtype", &[name, ..], &[_, order, ..]) = self.call(id)? else { return None };
        Element::named(&(self.short_text(order)? + &self.short_text(name)?)).filter(|element| !element.is_text())
    }

    /// An array in the order of C: its type, its axes and its bytes.
    pub fn array(&self, id: Id) -> Option<(Element, Vec<usize>, Cow<'a, [u8]>)> {
        let (dims, element, bytes) = match self.call(id)? {
            ("_reconstruct", _, &[_, dims, element, is_fortran, bytes])
                if matches!(self.nodes[is_fortran], Node::Integer(0)) =>
            {
                (dims, element, bytes)
            }
            ("_frombuffer", &[bytes, element, dims, order], _) if self.written(order)? == b"C" => {
                (dims, element, bytes)
            }
            _ => return None,
        };
        let dim = |&id: &Id| if let Node::Integer(dim) = self.nodes[id] { usize::try_from(dim).ok() } else { None };
        let (element, dims, bytes) = (
            self.element(element)?,
            self.items(dims)?.iter().map(dim).collect::<Option<Vec<_>>>()?,
            self.bytes(bytes)?,
        );
        (super::body_len(&dims, element.width) == bytes.len() as u64).then_some((element, dims, bytes))
    }

    /// Of a list or an array.
    pub fn numbers(&self, id: Id) -> Option<Vec<f64>> {
        let number = |&id: &Id| match (&self.nodes[id], self.call(id)) {
            (&Node::Integer(number), _) => Some(number as f64),
            (_, Some(("scalar", &[element, bytes], _))) if self.written(bytes)?.len() <= 16 => {
                self.element(element)?.numbers(&self.bytes(bytes)?).next()
            }
            _ => None,
        };
        match self.items(id) {
            Some(items) => items.iter().map(number).collect(),
            None => self.array(id).map(|(element, _, bytes)| element.numbers(&bytes).collect()),
        }
    }
}
