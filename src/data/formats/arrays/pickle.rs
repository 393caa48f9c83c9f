//! Reads Python's pickles, as far as CIFAR uses them: a dictionary of lists, texts, numbers and NumPy arrays.
//!
//! A pickle is a program. Nothing in it is run here: a call is only noted, and a name other than those with which NumPy
//! describes an array is refused. Values refer to each other by index, so memory stays in proportion to the file.

use std::borrow::Cow;
use std::collections::HashMap;

use crate::data::formats::ArrayElement;

const KNOWN_NAMES: [&str; 6] = ["_reconstruct", "ndarray", "dtype", "_frombuffer", "scalar", "encode"];
const DAMAGED: &str = "is a damaged pickle";

type NodeId = usize;

enum PickleNode<'a> {
    /// This stands for `None`, and for whatever else is of no use here.
    Other,
    Integer(i64),
    Bytes(&'a [u8]),
    /// A text is in UTF-8.
    Text(&'a [u8]),
    /// These are the items of a list or a tuple, or a dictionary's keys and values in turn.
    Items(Vec<NodeId>),
    Name(&'static str),
    Call {
        callee: NodeId,
        arguments: NodeId,
        state: Option<NodeId>,
    },
}

/// A parsed pickle is a graph of plain values.
pub struct Pickle<'a> {
    nodes: Vec<PickleNode<'a>>,
    root: NodeId,
}

#[derive(Default)]
struct Unpickler<'a> {
    rest: &'a [u8],
    nodes: Vec<PickleNode<'a>>,
    stack: Vec<NodeId>,
    marks: Vec<usize>,
    memo: HashMap<usize, NodeId>,
}

impl<'a> Unpickler<'a> {
    fn take(&mut self, len: usize) -> Result<&'a [u8], String> {
        Ok(self.rest.split_off(..len).ok_or("is cut short")?)
    }

    fn number(&mut self, width: usize) -> Result<usize, String> {
        Ok(self.take(width)?.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// Takes the bytes that follow their own length, which has `width` bytes.
    fn counted(&mut self, width: usize) -> Result<&'a [u8], String> {
        self.number(width).and_then(|len| self.take(len))
    }

    fn line(&mut self) -> Result<&'a [u8], String> {
        let len = self.rest.iter().position(|&byte| byte == b'\n').ok_or("is cut short")?;
        Ok(&self.take(len + 1)?[..len])
    }

    fn pop(&mut self) -> Result<NodeId, String> {
        Ok(self.stack.pop().ok_or(DAMAGED)?)
    }

    fn last(&mut self, count: usize) -> Result<Vec<NodeId>, String> {
        Ok(self.stack.split_off(self.stack.len().checked_sub(count).ok_or(DAMAGED)?))
    }

    fn marked(&mut self) -> Result<Vec<NodeId>, String> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark));
        self.last(count.ok_or(DAMAGED)?)
    }

    fn top(&mut self) -> Result<&mut PickleNode<'a>, String> {
        Ok(&mut self.nodes[*self.stack.last().ok_or(DAMAGED)?])
    }

    fn name(module: &[u8], name: &[u8]) -> Result<PickleNode<'a>, String> {
        let is_known = |known: &&str| {
            known.as_bytes() == name
                && (module == b"_codecs" || module.split(|&byte| byte == b'.').next() == Some(b"numpy"))
        };
        let refuse = || {
            let (module, name) = (module.escape_ascii(), name.escape_ascii());
            format!("is a pickle that would call {module}.{name}, but only plain data is read")
        };
        KNOWN_NAMES.into_iter().find(is_known).map(PickleNode::Name).ok_or_else(refuse)
    }

    /// Returns the value that an instruction makes, if it makes one.
    fn step(&mut self, code: u8) -> Result<Option<PickleNode<'a>>, String> {
        let integer = |bytes: &[u8]| {
            let sign = if bytes.last().is_some_and(|&byte| byte >= 0x80) { -1 } else { 0 };
            if bytes.len() > 8 {
                PickleNode::Other
            } else {
                PickleNode::Integer(bytes.iter().rfold(sign, |number, &byte| number << 8 | i64::from(byte)))
            }
        };
        Ok(Some(match code {
            b'N' => PickleNode::Other,
            0x88 | 0x89 => PickleNode::Integer((code == 0x88).into()),
            b'G' => self.take(8).map(|_| PickleNode::Other)?,
            b'K' | b'M' => PickleNode::Integer(self.number(if code == b'K' { 1 } else { 2 })? as i64),
            b'J' => integer(self.take(4)?),
            0x8a => integer(self.counted(1)?),
            b'U' | b'C' => PickleNode::Bytes(self.counted(1)?),
            b'T' | b'B' => PickleNode::Bytes(self.counted(4)?),
            0x8e | 0x96 => PickleNode::Bytes(self.counted(8)?),
            0x8c => PickleNode::Text(self.counted(1)?),
            b'X' => PickleNode::Text(self.counted(4)?),
            0x8d => PickleNode::Text(self.counted(8)?),
            b']' | b')' | b'}' => PickleNode::Items(Vec::new()),
            b't' | b'l' | b'd' => PickleNode::Items(self.marked()?),
            0x85..=0x87 => PickleNode::Items(self.last(usize::from(code - 0x84))?),
            b'c' => Self::name(self.line()?, self.line()?)?,
            0x93 => match [self.pop()?, self.pop()?].map(|id| &self.nodes[id]) {
                [PickleNode::Text(name), PickleNode::Text(module)] => Self::name(module, name)?,
                _ => return Err(DAMAGED.into()),
            },
            b'R' => PickleNode::Call { arguments: self.pop()?, callee: self.pop()?, state: None },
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
                let PickleNode::Items(items) = self.top()? else { return Err(DAMAGED.into()) };
                items.extend(more);
            }
            b'b' => {
                let given = self.pop()?;
                let PickleNode::Call { state, .. } = self.top()? else { return Err(DAMAGED.into()) };
                *state = Some(given);
            }
            _ => return Err(format!("is a pickle with the instruction {code:#04x}, but only plain data is read")),
        }
        Ok(())
    }
}

impl<'a> Pickle<'a> {
    /// Parses a pickle. An error follows the file's name.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, String> {
        let mut machine = Unpickler { rest: bytes, ..Unpickler::default() };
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

    /// Returns the value of the first of `keys` that the dictionary has.
    pub fn get(&self, keys: &[&str]) -> Option<NodeId> {
        let (pairs, _) = self.items(self.root)?.as_chunks();
        keys.iter().find_map(|key| {
            pairs.iter().find(|&&[own, _]| self.written(own) == Some(key.as_bytes())).map(|&[_, value]| value)
        })
    }

    fn items(&self, id: NodeId) -> Option<&[NodeId]> {
        if let PickleNode::Items(items) = &self.nodes[id] { Some(items) } else { None }
    }

    fn call(&self, id: NodeId) -> Option<(&str, &[NodeId], &[NodeId])> {
        let PickleNode::Call { callee, arguments, state } = self.nodes[id] else { return None };
        let PickleNode::Name(name) = self.nodes[callee] else { return None };
        Some((name, self.items(arguments)?, state.and_then(|state| self.items(state)).unwrap_or_default()))
    }

    /// Returns a text or bytes, as the file has them.
    fn written(&self, id: NodeId) -> Option<&'a [u8]> {
        let id = if let Some(("encode", &[text, _], _)) = self.call(id) { text } else { id };
        if let PickleNode::Bytes(bytes) | PickleNode::Text(bytes) = self.nodes[id] { Some(bytes) } else { None }
    }

    /// In the old protocols, Python 3 writes bytes as a text to be encoded in Latin-1.
    fn bytes(&self, id: NodeId) -> Option<Cow<'a, [u8]>> {
        match self.nodes[id] {
            PickleNode::Bytes(bytes) => Some(bytes.into()),
            _ => str::from_utf8(self.written(id)?).ok()?.chars().map(|char| u8::try_from(char).ok()).collect(),
        }
    }

    fn short_text(&self, id: NodeId) -> Option<String> {
        self.written(id).filter(|text| text.len() <= 256).map(|text| String::from_utf8_lossy(text).into())
    }

    pub fn texts(&self, id: NodeId) -> Option<Vec<String>> {
        self.items(id)?.iter().map(|&item| self.short_text(item)).collect()
    }

    fn element(&self, id: NodeId) -> Option<ArrayElement> {
        let ("dtype", &[name, ..], &[_, order, ..]) = self.call(id)? else { return None };
        ArrayElement::named(&(self.short_text(order)? + &self.short_text(name)?)).filter(|element| !element.is_text())
    }

    /// Returns the type, the axes and the bytes of an array in C order.
    pub fn array(&self, id: NodeId) -> Option<(ArrayElement, Vec<usize>, Cow<'a, [u8]>)> {
        let (dims, element, bytes) = match self.call(id)? {
            ("_reconstruct", _, &[_, dims, element, is_fortran, bytes])
                if matches!(self.nodes[is_fortran], PickleNode::Integer(0)) =>
            {
                (dims, element, bytes)
            }
            ("_frombuffer", &[bytes, element, dims, order], _) if self.written(order)? == b"C" => {
                (dims, element, bytes)
            }
            _ => return None,
        };
        let dim =
            |&id: &NodeId| if let PickleNode::Integer(dim) = self.nodes[id] { usize::try_from(dim).ok() } else { None };
        let dims = self.items(dims)?.iter().map(dim).collect::<Option<Vec<_>>>()?;
        let (element, bytes) = (self.element(element)?, self.bytes(bytes)?);
        (super::body_len(&dims, element.width) == bytes.len() as u64).then_some((element, dims, bytes))
    }

    /// Returns the numbers of a list or an array.
    pub fn numbers(&self, id: NodeId) -> Option<Vec<f64>> {
        let number = |&id: &NodeId| match (&self.nodes[id], self.call(id)) {
            (&PickleNode::Integer(number), _) => Some(number as f64),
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
