//! One experiment of a study: the trials that it has so far, and the decisions that add more.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;

use super::identity;
use super::study::{Context, Decision, Step};
use super::{Leg, Meaning, Standing};
use crate::diagnostic::plural;
use crate::graph::Graph;
use crate::record::{Digest, Run, RunEntry, Status, TrialId, without_repeats};
use crate::search::{self, STARTUP, Searcher};
use crate::spec::{Experiment, Select, Stop, Trial};

/// The trial whose weights others start from, or why there is none.
#[derive(Clone)]
pub struct Verdict {
    best: Best,
    decision: Option<String>,
}

#[derive(Clone)]
enum Best {
    /// With the digest of its weights.
    Found(Arc<Leg>, Digest),
    Guessed(Digest),
    None(String),
}

type Verdicts = HashMap<String, Verdict>;
/// With whether `--where` lets it through.
type Entrant = (Arc<Trial<Graph>>, bool);

/// Trials that differ in seed and fold alone. They are judged by their mean, and go on together.
struct Group {
    /// For each trial, its leg to each rung that it has been let through to.
    legs: Vec<Vec<Arc<Leg>>>,
    /// The rungs at which it has been judged.
    judged: usize,
    /// Under `tpe`, the number of its point.
    point: usize,
}

enum Score {
    Awaited,
    /// `--where` leaves it out, and it is not stored.
    Absent,
    /// `None` if it has failed or diverged.
    Is(Option<f64>),
}

struct Tpe {
    searcher: Searcher,
    /// Those that have been proposed, and how many are to be.
    points: (usize, usize),
    round: usize,
    trials: usize,
}

pub struct Course {
    pub name: Arc<str>,
    pub is_asked: bool,
    /// The experiments that it starts from.
    pub sources: Vec<String>,
    select: Option<Select>,
    /// Until they get their legs. Under `tpe` they only stand in for its proposals.
    entrants: Vec<Entrant>,
    /// Whether a trial is judged against those before it alone, so that more trials change nothing for it.
    is_searched: bool,
    tpe: Option<Tpe>,
    groups: Vec<Group>,
    /// Stays the same while decisions change its trials.
    key: Option<Digest>,
    decisions: usize,
    has_begun: bool,
    is_decided: bool,
    verdict: Option<Verdict>,
}

impl Group {
    fn stop(&self) -> Option<Stop> {
        self.legs[0][0].meaning.trial.training.stop.as_deref().copied()
    }

    fn last(&self) -> impl Iterator<Item = &Arc<Leg>> {
        self.legs.iter().filter_map(|legs| legs.last())
    }

    /// Those that wait at a rung of `asha`, or have waited there.
    fn at(&self, rung: usize) -> impl Iterator<Item = &Arc<Leg>> {
        self.legs.iter().filter_map(move |legs| legs.get(rung)).filter(|leg| leg.meaning.is_halted())
    }
}

fn ids<'l>(legs: impl Iterator<Item = &'l Arc<Leg>>) -> Vec<TrialId> {
    legs.filter(|leg| leg.standing != Standing::LeftOut).map(|leg| leg.id.clone()).collect()
}

impl Course {
    pub fn new(experiment: Experiment<Graph>) -> Self {
        let Experiment { name, select, trials, left_out, search, is_asked } = experiment;
        let wanted = trials.into_iter().map(|trial| (Arc::new(trial), true));
        let mut entrants = Vec::from_iter(wanted.chain(left_out.into_iter().map(|trial| (Arc::new(trial), false))));
        entrants.sort_by_key(|(trial, _)| trial.number);
        let sources: indexmap::IndexSet<_> = entrants.iter().filter_map(|(trial, _)| trial.source()).collect();
        let tpe = search.as_ref().and_then(|(search, seed)| {
            Some(Tpe { searcher: Searcher::new(*seed), points: (0, search.points), round: search.round?, trials: 0 })
        });
        Self {
            name: name.into(),
            is_asked,
            sources: sources.into_iter().map(String::from).collect(),
            select,
            entrants,
            is_searched: search.is_some(),
            tpe,
            groups: Vec::new(),
            key: None,
            decisions: 0,
            has_begun: false,
            is_decided: false,
            verdict: None,
        }
    }

    pub fn absent(name: &str) -> Verdict {
        Verdict { best: Best::None(format!("`--where` leaves no trial of `{name}`")), decision: None }
    }

    pub fn advance(&mut self, context: &mut Context, verdicts: &Verdicts) {
        if !std::mem::replace(&mut self.has_begun, true) {
            match self.tpe {
                Some(_) => self.propose(context, verdicts, None, Vec::new()),
                None => self.enter(context, verdicts, &self.entrants.clone(), None, &[]),
            }
            let first = self.groups.first().map(|group| &group.legs[0][0].meaning.trial.training);
            let decides =
                self.tpe.is_some() || self.groups.iter().any(|group| matches!(group.stop(), Some(Stop::Asha { .. })));
            let rules = first.map(|training| format!("{:?} {:?}", training.search, training.stop));
            self.key = decides.then(|| Digest::of(&(rules, ids(self.groups.iter().flat_map(Group::last)))));
        }
        while !self.is_decided && self.halve(context) {
            let Some(Tpe { points: (done, all), round, .. }) =
                self.tpe.as_ref().filter(|tpe| tpe.points.0 < tpe.points.1)
            else {
                return self.is_decided = true;
            };
            let (label, stand_ins) =
                (format!("tpe proposes points {} to {}", done + 1, all.min(&done.saturating_add(*round))), *done);
            let ranking = self.ranking(context);
            if ranking.is_none() && !context.guesses {
                return;
            }
            // Each round also reads the earlier ones, through the decision before it.
            let latest = self.groups.iter().filter(|group| stand_ins <= STARTUP || group.point + round >= stand_ins);
            let needs = ids(latest.flat_map(Group::last));
            let after = vec![self.decide(context, label, needs, ranking.is_some())];
            self.propose(context, verdicts, ranking.as_deref(), after);
        }
    }

    fn decide(&mut self, context: &mut Context, what: String, needs: Vec<TrialId>, is_made: bool) -> String {
        self.decisions += 1;
        let id = TrialId::from(Digest::of(&(&self.name, self.decisions, &needs))).to_string();
        context.steps.push(Step::Decide(Decision {
            id: id.clone(),
            label: format!("{}: {what}", self.name),
            needs,
            is_made,
        }));
        id
    }

    /// The first round of `tpe`, or one that comes `after` a decision. Without a `ranking`, that one is guessed.
    fn propose(&mut self, context: &mut Context, verdicts: &Verdicts, ranking: Option<&[usize]>, after: Vec<String>) {
        let Some(mut tpe) = self.tpe.take() else { return };
        let is_guessed = ranking.is_none() && !after.is_empty();
        for _ in 0..if after.is_empty() { STARTUP } else { tpe.round }.min(tpe.points.1 - tpe.points.0) {
            let entrants: Vec<_> = if is_guessed {
                let each = self.entrants.len().div_ceil(tpe.points.1);
                self.entrants.iter().skip(tpe.points.0 * each).take(each).cloned().collect()
            } else if let Some(point) = context.known.propose(&self.name, &mut tpe.searcher, ranking) {
                context
                    .known
                    .draw(&self.name, tpe.trials, &point)
                    .into_iter()
                    .map(|(trial, is_wanted)| (Arc::new(trial), is_wanted))
                    .collect()
            } else {
                tpe.points.1 = tpe.points.0;
                break;
            };
            let (known, guess) =
                (self.groups.len(), is_guessed.then(|| format!("point {} of the search", tpe.points.0 + 1)));
            self.enter(context, verdicts, &entrants, guess, &after);
            self.groups[known..].iter_mut().for_each(|group| group.point = tpe.points.0);
            (tpe.points.0, tpe.trials) = (tpe.points.0 + 1, tpe.trials + entrants.len());
        }
        self.tpe = Some(tpe);
    }

    /// Gives each its first leg. A `guess` says what they stand in for.
    fn enter(
        &mut self,
        context: &mut Context,
        verdicts: &Verdicts,
        entrants: &[Entrant],
        guess: Option<String>,
        after: &[String],
    ) {
        let meaning = |(trial, _): &Entrant| {
            let origin = trial.source().and_then(|name| match verdicts.get(name)?.best {
                Best::Found(_, digest) | Best::Guessed(digest) => Some(digest),
                Best::None(_) => None,
            });
            Meaning { trial: Arc::clone(trial), data: context.known.keys(&trial.data), origin, end: end(trial, 0) }
        };
        let meanings: Vec<_> = entrants.iter().map(meaning).collect();
        // Times from two releases' kernels cannot be compared, so old ones only count where no trial would be new.
        let has_old_times = meanings
            .iter()
            .zip(entrants)
            .filter(|(meaning, (_, is_wanted))| meaning.trial.exclusive && *is_wanted)
            .all(|(meaning, _)| {
                identity::trial_ids(meaning, context.machine)
                    .take(2)
                    .last()
                    .is_some_and(|id| context.known.result(&id).is_some())
            });
        let mut groups: IndexMap<String, Vec<Vec<Arc<Leg>>>> = IndexMap::new();
        for (meaning, (trial, is_wanted)) in meanings.into_iter().zip(entrants) {
            let verdict = trial.source().map(|name| verdicts.get(name).cloned().unwrap_or_else(|| Self::absent(name)));
            let best = verdict.as_ref().map(|verdict| &verdict.best);
            let source = if let Some(Best::Found(leg, _)) = best { Some(Arc::clone(leg)) } else { None };
            let standing = match best {
                _ if !is_wanted => Standing::LeftOut,
                Some(Best::None(cause)) => Standing::Blocked(cause.clone()),
                _ if guess.is_some() || matches!(best, Some(Best::Guessed(_))) => Standing::Guessed,
                _ => Standing::Wanted,
            };
            let leg = Leg {
                id: Self::id(context, &meaning, &standing, has_old_times),
                experiment: Arc::clone(&self.name),
                label: guess
                    .as_ref()
                    .map_or_else(|| trial.label(&self.name), |guess| format!("{} ({guess})", self.name)),
                meaning,
                source,
                standing,
                after: after.iter().cloned().chain(verdict.and_then(|verdict| verdict.decision)).collect(),
            };
            groups.entry(without_repeats(&trial.axes)).or_default().push(vec![Self::add(context, leg)]);
        }
        self.groups.extend(groups.into_values().map(|legs| Group { legs, judged: 0, point: 0 }));
    }

    /// The one that is stored, or else the one to train under.
    fn id(context: &mut Context, meaning: &Meaning, standing: &Standing, has_old_times: bool) -> TrialId {
        let mut all = identity::trial_ids(meaning, context.machine);
        let newest = all.next().expect("there are numerics");
        if matches!(standing, Standing::Guessed | Standing::Blocked(_)) {
            return Digest::of(&("no trial", newest)).into();
        }
        let older = all.filter(|_| !meaning.trial.exclusive || has_old_times);
        [newest.clone()].into_iter().chain(older).find(|id| context.known.result(id).is_some()).unwrap_or(newest)
    }

    fn add(context: &mut Context, leg: Leg) -> Arc<Leg> {
        let leg = Arc::new(leg);
        context.steps.push(Step::Train(Arc::clone(&leg)));
        leg
    }

    fn score<'l>(&self, context: &mut Context, legs: impl Iterator<Item = &'l Arc<Leg>>) -> Score {
        let mut scores = Vec::new();
        for leg in legs {
            match context.known.result(&leg.id).map(|result| {
                (result.has_weights(), self.select.as_ref().map(|select| (select, result.metrics.get(&select.metric))))
            }) {
                Some((true, Some((select, Some(value))))) => scores.push(value.map(|value| select.score(value))),
                Some((false, _) | (_, None)) => scores.push(None),
                None if leg.standing == Standing::LeftOut => {}
                // A metric that a stored result lacks is yet to be taken.
                _ => return Score::Awaited,
            }
        }
        match scores.len() {
            0 => Score::Absent,
            count => Score::Is(scores.into_iter().sum::<Option<f64>>().map(|sum| sum / count as f64)),
        }
    }

    /// Lets groups go on from the rungs of `asha`. Returns whether none is left waiting at one.
    fn halve(&mut self, context: &mut Context) -> bool {
        let mut rules = Vec::new();
        for rule in self.groups.iter().filter_map(Group::stop) {
            rules.extend(Some(rule).filter(|rule| matches!(rule, Stop::Asha { .. }) && !rules.contains(rule)));
        }
        let mut is_settled = true;
        for rule in rules {
            is_settled &= (0..).map_while(|rung| self.judge(context, rule, rung)).all(|is_judged| is_judged);
        }
        is_settled
    }

    /// Whether the rung has been judged. `None` if no group has got there.
    fn judge(&mut self, context: &mut Context, rule: Stop, rung: usize) -> Option<bool> {
        let Stop::Asha { min_epochs, factor } = rule else { return None };
        let mut field = Vec::from_iter(
            (0..self.groups.len())
                .filter(|&at| self.groups[at].stop() == Some(rule) && self.groups[at].at(rung).next().is_some()),
        );
        if self.groups[*field.last()?].judged > rung && field.iter().all(|&at| self.groups[at].judged > rung) {
            return Some(true);
        }
        let (mut scores, mut is_made) = (Vec::new(), true);
        for &at in &field {
            match self.score(context, self.groups[at].at(rung)) {
                Score::Awaited if !context.guesses => return Some(false),
                score => _ = scores.push_mut(score),
            }
        }
        let mut scores = scores.into_iter();
        let mut known = Vec::new();
        field.retain(|&at| match scores.next() {
            Some(Score::Is(score)) => (known.push(score), true).1,
            Some(Score::Awaited) => (known.push(None), is_made = false, true).2,
            _ => (self.groups[at].judged = rung + 1, false).1,
        });
        let goes_on = |&(place, _): &(usize, usize)| match (is_made, self.is_searched) {
            (false, _) => place % factor == 0 && place / factor < (known.len() / factor).max(1),
            (true, true) => search::goes_on(&known[..=place], place, factor),
            (true, false) => search::goes_on(&known, place, factor),
        };
        let open = Vec::from_iter(field.into_iter().enumerate().filter(|&(_, at)| self.groups[at].judged <= rung));
        let chosen = Vec::from_iter(open.iter().copied().filter(goes_on).map(|(_, at)| at));
        let epochs = plural(search::rung(min_epochs, factor, rung), "epoch");
        let what = format!("asha lets {} of {} go on after {epochs}", chosen.len(), open.len());
        let needs = ids(open.iter().flat_map(|&(_, at)| self.groups[at].at(rung)));
        let after = Vec::from_iter((!open.is_empty()).then(|| self.decide(context, what, needs, is_made)));
        open.iter().for_each(|&(_, at)| self.groups[at].judged = rung + 1);
        for at in chosen {
            for legs in
                self.groups[at].legs.iter_mut().filter(|legs| legs.len() == rung + 1 && legs[rung].meaning.is_halted())
            {
                let mut leg = Leg { after: after.clone(), ..Leg::clone(&legs[rung]) };
                leg.meaning.end = end(&leg.meaning.trial, rung + 1);
                if !is_made && leg.standing != Standing::LeftOut {
                    (leg.standing, leg.label) =
                        (Standing::Guessed, format!("{} (one that goes on after {epochs})", self.name));
                }
                leg.id = Self::id(context, &leg.meaning, &leg.standing, false);
                legs.push(Self::add(context, leg));
            }
        }
        Some(true)
    }

    /// The points of `tpe`, the best first. One that got further is better. `None` while a result is awaited.
    fn ranking(&self, context: &mut Context) -> Option<Vec<usize>> {
        let mut rated = Vec::new();
        for group in &self.groups {
            let halt =
                group.last().map(|leg| if leg.meaning.is_halted() { leg.meaning.epochs() } else { usize::MAX }).min();
            match self.score(context, group.last()) {
                Score::Awaited => return None,
                Score::Is(Some(score)) => rated.push((halt, score, group.point)),
                Score::Is(None) | Score::Absent => {}
            }
        }
        rated.sort_by(|a, b| b.0.cmp(&a.0).then(b.1.total_cmp(&a.1)));
        Some(rated.into_iter().map(|(.., point)| point).collect())
    }

    /// `None` until all its trials have their results.
    pub fn verdict(&mut self, context: &mut Context) -> Option<Verdict> {
        if self.verdict.is_none() && self.is_decided {
            let is_made = self.groups.iter().all(|group| !matches!(self.score(context, group.last()), Score::Awaited));
            let needs = ids(self.groups.iter().flat_map(Group::last));
            let best = match is_made {
                true => self.best(context),
                false if context.guesses => Best::Guessed(Digest::of(&needs)),
                false => return None,
            };
            let what = match &best {
                Best::Found(leg, _) => format!("the best trial is {}", leg.id),
                Best::Guessed(_) => "its best trial".into(),
                Best::None(_) => "no trial is best".into(),
            };
            self.verdict = Some(Verdict { best, decision: Some(self.decide(context, what, needs, is_made)) });
        }
        self.verdict.clone()
    }

    fn best(&self, context: &mut Context) -> Best {
        let (name, legs) = (&self.name, self.last_legs());
        let stored = |leg: &&Arc<Leg>| Some((leg.id.clone(), context.known.result(&leg.id)?.clone()));
        let results: HashMap<_, _> = legs.iter().filter_map(stored).collect();
        let legs = Vec::from_iter(legs.into_iter().filter(|leg| results.contains_key(&leg.id)));
        if let Some(leg) = legs.iter().find(|leg| results[&leg.id].status == Status::Failed) {
            return Best::None(format!(
                "the best trial of `{name}` is unknown, because its trial {} has failed",
                leg.id
            ));
        }
        let trials = legs.iter().map(|leg| RunEntry::new(&leg.id, &leg.meaning.trial.axes)).collect();
        let best = Run { trials, ..self.run() }.best(&results).or((legs.len() == 1).then_some(0));
        let why = match best.map(|at| (legs[at], &results[&legs[at].id].weights_hash)) {
            Some((leg, Some(weights))) => return Best::Found(Arc::clone(leg), Digest::of(&(&leg.id, weights))),
            _ if legs.is_empty() => "`--where` leaves none that is stored".into(),
            _ if results.values().all(|result| result.status == Status::Diverged) => "each has diverged".into(),
            _ => format!(
                "none has a `{}` with every seed and fold",
                self.select.as_ref().map_or("result", |select| &select.metric)
            ),
        };
        Best::None(format!("no trial of `{name}` is best, because {why}"))
    }

    /// In trial order.
    fn last_legs(&self) -> Vec<&Arc<Leg>> {
        let mut legs = Vec::from_iter(self.groups.iter().flat_map(Group::last));
        legs.sort_by_key(|leg| leg.meaning.trial.number);
        legs
    }

    pub fn trials(&self) -> impl Iterator<Item = &Arc<Leg>> {
        self.last_legs().into_iter().filter(|leg| leg.standing != Standing::LeftOut)
    }

    pub fn run(&self) -> Run {
        let mut trials = Vec::from_iter(
            self.groups.iter().flat_map(|group| &group.legs).filter(|legs| legs[0].standing != Standing::LeftOut),
        );
        trials.sort_by_key(|legs| legs[0].meaning.trial.number);
        let entry = |legs: &Vec<Arc<Leg>>| {
            let (last, passed) = legs.split_last()?;
            Some(RunEntry { passed: ids(passed.iter()), ..RunEntry::new(&last.id, &last.meaning.trial.axes) })
        };
        Run {
            experiment: self.name.to_string(),
            select: self.select.clone(),
            trials: trials.into_iter().filter_map(entry).collect(),
            key: self.key.map(TrialId::from),
            is_open: !self.is_decided,
            ..Run::default()
        }
    }
}

/// Where a trial's leg to this rung ends.
fn end(trial: &Trial<Graph>, rung: usize) -> usize {
    trial.training.end_after(match trial.training.stop.as_deref() {
        Some(&Stop::Asha { min_epochs, factor }) => search::rung(min_epochs, factor, rung),
        Some(&Stop::After(epochs)) => epochs,
        Some(Stop::Patience(_)) | None => usize::MAX,
    })
}
