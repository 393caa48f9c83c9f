//! Data-flow analysis of strings: every string that an expression could give, as the fragments that it is joined from.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use super::uses::{Pick, TextUses};
use crate::diagnostic::Origin;
use crate::frontend::syntax::{Argument, Expr, ExprKind, Literal, Operator};

/// The most work to do, counted in steps and copied bytes. It is enough for a grid of some thousand URLs.
const BUDGET: usize = 8_000_000;
const FRAGMENT_COST: usize = 32;
const MAX_DEPTH: usize = 1000;

/// Where a fragment of a string comes from.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum FragmentOrigin {
    /// A string literal as it is written, with its quotes.
    Literal(Arc<str>),
    Variable(Arc<str>),
    /// The value of a flag, whose quotes a shell or YAML has removed.
    Unquoted,
}

/// One of the parts that a string is concatenated from.
#[derive(Clone)]
pub struct Fragment {
    pub text: Arc<str>,
    pub origin: FragmentOrigin,
}

pub fn joined(fragments: &[Fragment]) -> String {
    fragments.iter().map(|fragment| &*fragment.text).collect()
}

type PossibleTexts = Rc<Vec<Vec<Fragment>>>;

/// Traces the strings of one spec, within a budget of work.
pub struct Flow<'a> {
    uses: &'a TextUses,
    variable: &'a dyn Fn(&str) -> Option<String>,
    /// The results so far, by each expression's address. One that is in progress has no strings, which ends a cycle.
    known: HashMap<*const ExprKind, PossibleTexts>,
    /// The names that are being looked up.
    open: Vec<Arc<str>>,
    depth: usize,
    spent: usize,
}

impl<'a> Flow<'a> {
    pub fn new(uses: &'a TextUses, variable: &'a dyn Fn(&str) -> Option<String>) -> Self {
        Self { uses, variable, known: HashMap::new(), open: Vec::new(), depth: 0, spent: 0 }
    }

    /// Whether the budget has run out, in which case the results are incomplete.
    pub fn is_exhausted(&self) -> bool {
        self.spent > BUDGET
    }

    fn nested<T: Default>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.spent += if self.depth == MAX_DEPTH { BUDGET } else { 1 };
        if self.is_exhausted() {
            return T::default();
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    /// Returns every string that `expr` could give. A list stands for each of its items.
    pub fn texts(&mut self, expr: &Expr) -> PossibleTexts {
        let key = Arc::as_ptr(&expr.kind);
        if let Some(known) = self.known.get(&key) {
            return Rc::clone(known);
        }
        self.known.insert(key, PossibleTexts::default());
        let texts = Rc::new(self.nested(|this| this.evaluate(expr)));
        self.known.insert(key, Rc::clone(&texts));
        texts
    }

    fn texts_of_all<'e>(&mut self, all: impl IntoIterator<Item = &'e Expr>) -> Vec<Vec<Fragment>> {
        let mut texts = Vec::new();
        for expr in all {
            for fragments in self.texts(expr).iter() {
                if !self.charge(fragments) {
                    break;
                }
                texts.push(fragments.clone());
            }
        }
        texts
    }

    /// Charges the budget for a copy of `fragments`, and returns whether it has lasted.
    fn charge(&mut self, fragments: &[Fragment]) -> bool {
        if !self.is_exhausted() {
            self.spent += fragments.iter().map(|fragment| FRAGMENT_COST + fragment.text.len()).sum::<usize>();
        }
        !self.is_exhausted()
    }

    fn is_a_list(&mut self, expr: &Expr) -> bool {
        self.values(expr).iter().any(|value| match &*value.kind {
            ExprKind::Binary(_, Operator::Add, last) => {
                self.values(last).iter().any(|last| matches!(*last.kind, ExprKind::List(_)))
            }
            kind => matches!(kind, ExprKind::List(_) | ExprKind::Comprehension(_)),
        })
    }

    fn evaluate(&mut self, expr: &Expr) -> Vec<Vec<Fragment>> {
        let one = |text: &str, origin| vec![vec![Fragment { text: text.into(), origin }]];
        let is_a_flag = expr.span.source.origin == Origin::Flag;
        match &*expr.kind {
            ExprKind::Literal(Literal::Text(text)) => one(text, FragmentOrigin::Literal(expr.span.text().into())),
            ExprKind::List(items) | ExprKind::Tuple(items) => self.texts_of_all(items),
            ExprKind::Comprehension(each) => self.texts_of_all([&each.item]),
            ExprKind::Binary(left, Operator::Add, right) => self.sums(left, right),
            ExprKind::Call(callee, arguments) if matches!(&*callee.kind, ExprKind::Name(name) if &*name.text == "env") => {
                self.read_variable(arguments)
            }
            ExprKind::Index(list, index) if matches!(*index[0].kind, ExprKind::Slice(_)) => self.texts_of_all([list]),
            ExprKind::Name(name) if is_a_flag && !self.uses.definitions.contains_key(&name.text) => {
                one(&name.text, FragmentOrigin::Unquoted)
            }
            ExprKind::Name(_)
            | ExprKind::Member(..)
            | ExprKind::Group(_)
            | ExprKind::If { .. }
            | ExprKind::Index(..) => {
                let values = self.values(expr);
                self.texts_of_all(&values)
            }
            ExprKind::Literal(Literal::None) | ExprKind::Call(..) => Vec::new(),
            _ if is_a_flag => one(expr.span.text(), FragmentOrigin::Unquoted),
            _ => Vec::new(),
        }
    }

    fn sums(&mut self, left: &Expr, right: &Expr) -> Vec<Vec<Fragment>> {
        if self.is_a_list(left) && self.is_a_list(right) {
            return self.texts_of_all([left, right]);
        }
        let (starts, ends) = (self.texts(left), self.texts(right));
        // A variable that is not set must not hide the fragments around it.
        if starts.is_empty() || ends.is_empty() {
            return self.texts_of_all([left, right]);
        }
        let mut all = Vec::new();
        for (start, end) in starts.iter().flat_map(|start| ends.iter().map(move |end| (start, end))) {
            if !self.charge(start) || !self.charge(end) {
                break;
            }
            all.push([&start[..], &end[..]].concat());
        }
        all
    }

    fn read_variable(&mut self, arguments: &[Argument]) -> Vec<Vec<Fragment>> {
        let mut all = Vec::new();
        for (place, Argument { name, value }) in arguments.iter().enumerate() {
            let texts = self.texts(value);
            if name.as_ref().map_or(place > 0, |name| &*name.text == "default") {
                all.extend(self.texts_of_all([value]));
                continue;
            }
            for name in texts.iter().map(|fragments| joined(fragments)) {
                if let Some(value) = (self.variable)(&name) {
                    all.push(vec![Fragment { text: value.into(), origin: FragmentOrigin::Variable(name.into()) }]);
                }
            }
        }
        all
    }

    /// Returns the expressions that `expr` may stand for, looking through names, `if` and indexing.
    fn values(&mut self, expr: &Expr) -> Vec<Expr> {
        let uses = self.uses;
        self.nested(|this| match &*expr.kind {
            ExprKind::Name(name) | ExprKind::Member(_, name) if this.open.contains(&name.text) => Vec::new(),
            ExprKind::Name(name) | ExprKind::Member(_, name) if uses.definitions.contains_key(&name.text) => {
                this.open.push(Arc::clone(&name.text));
                let each = uses.definitions[&name.text].iter();
                let values = each.flat_map(|(value, picks)| this.picked(value, picks)).collect();
                this.open.pop();
                values
            }
            ExprKind::Group(inner) => this.values(inner),
            ExprKind::If { then, otherwise, .. } => [this.values(then), this.values(otherwise)].concat(),
            ExprKind::Index(list, index) => match *index[0].kind {
                ExprKind::Literal(Literal::Int(index)) => this.picked(list, &[usize::try_from(index).ok()]),
                // A slice stands for all items of its list, whichever of them is picked later.
                ExprKind::Slice(_) => vec![expr.clone()],
                _ => this.picked(list, &[None]),
            },
            _ => vec![expr.clone()],
        })
    }

    fn picked(&mut self, expr: &Expr, picks: &[Pick]) -> Vec<Expr> {
        let values = self.values(expr);
        let Some((pick, later)) = picks.split_first() else { return values };
        let mut all = Vec::new();
        for value in values {
            // The items of a sum of lists are not told apart, and it stands for them all.
            let (ExprKind::List(items) | ExprKind::Tuple(items)) = &*value.kind else {
                all.push(value);
                continue;
            };
            for item in pick.map_or(&items[..], |index| items.get(index..=index).unwrap_or_default()) {
                all.extend(self.picked(item, later));
            }
        }
        all
    }
}
