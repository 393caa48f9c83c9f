//! Runs pest's parser, and builds the syntax tree from its pairs.

use std::sync::Arc;

use pest::Parser;
use pest::iterators::Pair;

use super::grammar::{Grammar, Rule};
use super::layout::MAX_NESTING;
use super::{errors, literal, *};
use crate::diagnostic::{Code, Diagnostic, Result, Source, Span};

/// Parses `text`, which stands at `offset` in `source` and has been through [`blank`](super::layout::blank).
pub fn parse_rule<'t>(source: &Arc<Source>, text: &'t str, offset: usize, rule: Rule) -> Result<Pair<'t, Rule>> {
    let mut pairs = Grammar::parse(rule, text).map_err(|error| errors::explain(source, offset, &error))?;
    Ok(pairs.next().expect("a rule that matched has a pair"))
}

pub fn file(source: &Arc<Source>, text: &str, offset: usize) -> Result<SyntaxFile> {
    TreeBuilder::new(source, offset).file(parse_rule(source, text, offset, Rule::file)?)
}

/// Converts pest's pairs to the syntax tree, and limits how deep expressions nest.
pub struct TreeBuilder {
    source: Arc<Source>,
    /// Where the parsed text starts in the source.
    offset: usize,
    depth: usize,
}

/// The children of a pair, without punctuation and keywords.
struct PairParts<'a>(std::vec::IntoIter<Pair<'a, Rule>>);

impl<'a> PairParts<'a> {
    fn of(pair: Pair<'a, Rule>) -> Self {
        use Rule::*;
        let filler = |rule| {
            matches!(rule, EOI | comma | dot | equals | line_break | arrow)
                || matches!(rule, open_brace | close_brace | open_bracket | close_bracket | open_paren | close_paren)
                || matches!(rule, use_word | let_word | model_word | dataset_word | experiment_word | extends_word)
                || matches!(
                    rule,
                    grid_word | vary_word | where_word | if_word | then_word | else_word | for_word | in_word
                )
        };
        Self(pair.into_inner().filter(|part| !filler(part.as_rule())).collect::<Vec<_>>().into_iter())
    }

    fn required(&mut self) -> Pair<'a, Rule> {
        self.0.next().expect("the grammar requires this part")
    }

    fn optional(&mut self, rule: Rule) -> Option<Pair<'a, Rule>> {
        if self.0.as_slice().first()?.as_rule() == rule { self.0.next() } else { None }
    }
}

impl TreeBuilder {
    pub fn new(source: &Arc<Source>, offset: usize) -> Self {
        Self { source: Arc::clone(source), offset, depth: 0 }
    }

    pub fn file(&mut self, pair: Pair<Rule>) -> Result<SyntaxFile> {
        let mut file = SyntaxFile::default();
        for pair in PairParts::of(pair).0 {
            match pair.as_rule() {
                Rule::import => file.imports.push(self.import(pair)?),
                Rule::local => file.declarations.push(self.binding(pair)?),
                Rule::model => file.declarations.push(self.model(pair)?),
                Rule::dataset => file.declarations.push(self.dataset(pair)?),
                _ => file.experiments.push(self.experiment(pair)?),
            }
        }
        Ok(file)
    }

    pub fn lone_expression(&mut self, pair: Pair<Rule>) -> Result<Expr> {
        self.expression(PairParts::of(pair).required())
    }

    fn span(&self, pair: &Pair<Rule>) -> Span {
        Span::new(&self.source, self.offset + pair.as_span().start()..self.offset + pair.as_span().end())
    }

    fn name(&self, pair: Pair<Rule>) -> Name {
        Name { text: pair.as_str().into(), span: self.span(&pair) }
    }

    fn pattern(&self, pair: Pair<Rule>) -> Pattern {
        PairParts::of(pair).0.map(|name| self.name(name)).collect()
    }

    fn import(&self, pair: Pair<Rule>) -> Result<Import> {
        let mut parts = PairParts::of(pair);
        let first = parts.required();
        let mut span = self.span(&first);
        let from = if first.as_rule() == Rule::text {
            ImportPath::File(literal::text(&span)?)
        } else {
            let mut path = first.as_str().to_string();
            while let Some(segment) = parts.optional(Rule::name) {
                path = format!("{path}.{}", segment.as_str());
                span = span.to(&self.span(&segment));
            }
            ImportPath::Library(path)
        };
        let imported = |pair| {
            let mut parts = PairParts::of(pair);
            let name = self.name(parts.required());
            (name.clone(), parts.0.last().map_or(name, |alias| self.name(alias)))
        };
        Ok(Import { from, span, names: parts.0.map(imported).collect() })
    }

    fn binding(&mut self, pair: Pair<Rule>) -> Result<Binding> {
        let is_let = pair.as_rule() == Rule::local;
        let mut parts = PairParts::of(pair);
        Ok(Binding { name: self.name(parts.required()), value: self.expression(parts.required())?, is_let })
    }

    fn model(&mut self, pair: Pair<Rule>) -> Result<Binding> {
        let mut parts = PairParts::of(pair);
        let kind =
            parts.optional(Rule::code_kind).and_then(|word| DeclKind::named(word.as_str())).unwrap_or(DeclKind::Model);
        let name = self.name(parts.required());
        let mut parameters = Vec::new();
        while let Some(parameter) = parts.optional(Rule::parameter) {
            let mut parts = PairParts::of(parameter);
            let name = self.name(parts.required());
            parameters
                .push(ParameterDecl { name, default: parts.0.next().map(|pair| self.expression(pair)).transpose()? });
        }
        let model = ModelDecl { kind, name: name.clone(), parameters, body: self.block(parts.required())? };
        check_code(&model)?;
        Ok(Binding { value: Expr::new(ExprKind::Model(Arc::new(model)), name.span.clone()), name, is_let: false })
    }

    fn block(&mut self, pair: Pair<Rule>) -> Result<Vec<Statement>> {
        let line = |pair: Pair<Rule>| match pair.as_rule() {
            Rule::local => self.binding(pair).map(Statement::Let),
            _ => self.expression(pair).map(Statement::Layer),
        };
        PairParts::of(pair).0.map(line).collect()
    }

    fn dataset(&mut self, pair: Pair<Rule>) -> Result<Binding> {
        let mut parts = PairParts::of(pair);
        let name = self.name(parts.required());
        let bindings = parts.0.map(|pair| self.binding(pair)).collect::<Result<_>>()?;
        let value = Expr::new(ExprKind::Dataset(name.clone(), bindings), name.span.clone());
        Ok(Binding { name, value, is_let: false })
    }

    fn experiment(&mut self, pair: Pair<Rule>) -> Result<ExperimentDecl> {
        let mut parts = PairParts::of(pair);
        let name = self.name(parts.required());
        let extends = parts.optional(Rule::name).map(|pair| self.name(pair));
        let mut experiment = ExperimentDecl { extends, ..ExperimentDecl::new(name) };
        for pair in parts.0 {
            match pair.as_rule() {
                Rule::vary => {
                    for mut parts in PairParts::of(pair).0.map(PairParts::of) {
                        let name = self.name(parts.required());
                        let changes = parts.0.map(|pair| self.binding(pair)).collect::<Result<_>>()?;
                        experiment.variants.push(Variant { name, changes });
                    }
                }
                Rule::grid => {
                    for entry in PairParts::of(pair).0 {
                        let mut parts = PairParts::of(entry);
                        let pattern = parts.optional(Rule::pattern).map(|pair| self.pattern(pair));
                        let values = self.expression(parts.required())?;
                        match pattern {
                            Some(pattern) => experiment.axes.push(AxisDecl { pattern, values }),
                            None => experiment.conditions.push(values),
                        }
                    }
                }
                _ => experiment.bindings.push(self.binding(pair)?),
            }
        }
        Ok(experiment)
    }

    fn expression(&mut self, mut pair: Pair<Rule>) -> Result<Expr> {
        // Most levels of precedence hold just the next one.
        while is_level(pair.as_rule()) && pair.clone().into_inner().len() == 1 {
            pair = PairParts::of(pair).required();
        }
        let span = self.span(&pair);
        let outer = self.depth;
        self.deepen(&span)?;
        let expr = match pair.as_rule() {
            Rule::expression => self.chain(PairParts::of(pair)),
            Rule::negation => self.prefixed(PairParts::of(pair), ExprKind::Not),
            Rule::signed => self.prefixed(PairParts::of(pair), ExprKind::Negative),
            Rule::postfix => self.postfix(PairParts::of(pair)),
            rule if is_level(rule) => self.binary(PairParts::of(pair)),
            _ => self.atom(pair, span),
        };
        self.depth = outer;
        expr
    }

    fn deepen(&mut self, span: &Span) -> Result<()> {
        self.depth += 1;
        if self.depth > 2 * MAX_NESTING {
            let start = Span::new(&self.source, span.range.start..span.range.start);
            return Err(Diagnostic::error(Code::Limit, "this expression nests too deep").at(&start));
        }
        Ok(())
    }

    fn chain(&mut self, mut parts: PairParts) -> Result<Expr> {
        let first = self.expression(parts.required())?;
        let (mut span, mut links) = (first.span.clone(), Vec::new());
        while let Some(part) = parts.0.next() {
            let link = match part.as_rule() {
                Rule::as_word => LayerOperator::As(self.name(parts.required())),
                Rule::on_word => LayerOperator::On(self.expression(parts.required())?),
                _ => LayerOperator::Then(self.expression(part)?),
            };
            span = span.to(match &link {
                LayerOperator::As(name) => &name.span,
                LayerOperator::Then(expr) | LayerOperator::On(expr) => &expr.span,
            });
            links.push(link);
        }
        Ok(Expr::new(ExprKind::Chain(first, links), span))
    }

    fn binary(&mut self, mut parts: PairParts) -> Result<Expr> {
        let mut left = self.expression(parts.required())?;
        while let Some(operator) = parts.0.next() {
            self.deepen(&self.span(&operator))?;
            let right = self.expression(parts.required())?;
            let span = left.span.to(&right.span);
            left = Expr::new(ExprKind::Binary(left, Operator::from_symbol(operator.as_str()), right), span);
        }
        Ok(left)
    }

    fn prefixed(&mut self, mut parts: PairParts, wrap: fn(Expr) -> ExprKind) -> Result<Expr> {
        let mut expr = self.expression(parts.0.next_back().expect("an operand follows the operators"))?;
        for operator in parts.0.rev() {
            let span = self.span(&operator).to(&expr.span);
            self.deepen(&span)?;
            expr = Expr::new(wrap(expr), span);
        }
        Ok(expr)
    }

    fn postfix(&mut self, mut parts: PairParts) -> Result<Expr> {
        let mut expr = self.expression(parts.required())?;
        for suffix in parts.0 {
            let (rule, span) = (suffix.as_rule(), expr.span.to(&self.span(&suffix)));
            self.deepen(&span)?;
            let mut parts = PairParts::of(suffix);
            let kind = match rule {
                Rule::call => ExprKind::Call(expr, parts.0.map(|pair| self.argument(pair)).collect::<Result<_>>()?),
                Rule::index => ExprKind::Index(expr, parts.0.map(|pair| self.subscript(pair)).collect::<Result<_>>()?),
                _ => ExprKind::Member(expr, self.name(parts.required())),
            };
            expr = Expr::new(kind, span);
        }
        Ok(expr)
    }

    fn subscript(&mut self, pair: Pair<Rule>) -> Result<Expr> {
        let (span, mut bounds, mut colons) = (self.span(&pair), [None, None, None], 0);
        for part in PairParts::of(pair).0 {
            match part.as_rule() {
                Rule::ellipsis => return Ok(Expr::new(ExprKind::Ellipsis, span)),
                Rule::colon => colons += 1,
                _ => bounds[colons] = Some(self.expression(part)?),
            }
        }
        Ok(bounds[0].take_if(|_| colons == 0).unwrap_or_else(|| Expr::new(ExprKind::Slice(bounds), span)))
    }

    fn list(&mut self, pair: Pair<Rule>) -> Result<ExprKind> {
        let mut parts = PairParts::of(pair.clone());
        let (Some(item), Some(tail)) = (parts.0.next(), parts.optional(Rule::comprehension)) else {
            return Ok(ExprKind::List(self.expressions(pair)?));
        };
        let (item, mut parts) = (self.expression(item)?, PairParts::of(tail));
        let (pattern, items) = (self.pattern(parts.required()), self.expression(parts.required())?);
        let condition = parts.0.next().map(|pair| self.expression(pair)).transpose()?;
        Ok(ExprKind::Comprehension(Comprehension { item, pattern, items, condition }))
    }

    fn argument(&mut self, pair: Pair<Rule>) -> Result<Argument> {
        let mut parts = PairParts::of(pair);
        let name = parts.optional(Rule::name).map(|pair| self.name(pair));
        Ok(Argument { name, value: self.expression(parts.required())? })
    }

    fn atom(&mut self, pair: Pair<Rule>, mut span: Span) -> Result<Expr> {
        let kind = match pair.as_rule() {
            Rule::number => ExprKind::Literal(literal::number(&span)?),
            Rule::text => ExprKind::Literal(Literal::Text(literal::text(&span)?.into())),
            Rule::constant if pair.as_str() == "none" => ExprKind::Literal(Literal::None),
            Rule::constant => ExprKind::Literal(Literal::Bool(pair.as_str() == "true")),
            Rule::name => ExprKind::Name(self.name(pair)),
            Rule::list => self.list(pair)?,
            Rule::group if pair.clone().into_inner().any(|part| part.as_rule() == Rule::comma) => {
                ExprKind::Tuple(self.expressions(pair)?)
            }
            Rule::group => ExprKind::Group(self.expression(PairParts::of(pair).required())?),
            Rule::choice => {
                let [condition, then, otherwise] = self.expressions(pair)?.try_into().expect("`if` has three parts");
                refuse_arrow_after_else(&otherwise)?;
                span = span.to(&otherwise.span);
                ExprKind::If { condition, then, otherwise }
            }
            _ => {
                let mut parts = PairParts::of(pair);
                let pattern = self.pattern(parts.required());
                let items = self.expression(parts.required())?;
                ExprKind::For(Arc::new(Loop { pattern, items, body: self.block(parts.required())? }))
            }
        };
        Ok(Expr::new(kind, span))
    }

    fn expressions(&mut self, pair: Pair<Rule>) -> Result<Vec<Expr>> {
        PairParts::of(pair).0.map(|pair| self.expression(pair)).collect()
    }
}

/// Checks that tensor code takes its tensors, and gives one value.
fn check_code(ModelDecl { kind, name, parameters, body }: &ModelDecl) -> Result<()> {
    let (word, tensors) = (kind.word(), kind.tensors());
    let error = |message: String, span| Diagnostic::error(Code::Syntax, message).at(span);
    if parameters.iter().take_while(|parameter| parameter.default.is_none()).count() < tensors.len() {
        let error = error(format!("the {word} `{name}` must begin with the tensors that it is given"), &name.span);
        return Err(error.help(format!("write `{word} {name}({}, …)`", tensors.join(", "))));
    }
    let results = Vec::from_iter(
        body.iter().filter_map(|line| if let Statement::Layer(expr) = line { Some(expr) } else { None }),
    );
    match (&results[..], body.last()) {
        _ if *kind == DeclKind::Model => Ok(()),
        ([_], Some(Statement::Layer(_))) => Ok(()),
        ([], _) => {
            Err(error(format!("the {word} `{name}` has no result"), &name.span).help("end it with an expression"))
        }
        ([first, ..], _) => Err(error(format!("only the last line of a {word} is its result"), &first.span)
            .help("name this one with `let`; in a `model`, each line takes what the one before it gives")),
    }
}

fn is_level(rule: Rule) -> bool {
    use Rule::*;
    matches!(
        rule,
        expression | disjunction | conjunction | negation | comparison | sum | product | signed | power | postfix
    )
}

fn refuse_arrow_after_else(otherwise: &Expr) -> Result<()> {
    match &*otherwise.kind {
        ExprKind::Chain(first, links) if links.iter().any(|link| matches!(link, LayerOperator::Then(_))) => {
            Err(Diagnostic::error(Code::Ambiguous, "`->` after `else` needs parentheses")
                .label(&otherwise.span, "is all of this the `else`?")
                .help(format!(
                    "write `(if … else {first}) -> …` to go on after either branch, or `else ({otherwise})`"
                )))
        }
        _ => Ok(()),
    }
}
