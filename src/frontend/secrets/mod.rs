//! Secret redaction: finds what a spec puts into a URL's credentials, query or fragment, so that it is never written.
//!
//! This is a static analysis that evaluates nothing. So it also covers branches that no trial takes, specs that have
//! errors, and the specs that earlier releases have stored.

mod flow;
mod uses;

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use super::syntax;
use crate::diagnostic::{Origin, Redactor, Source, address, masked};
use flow::{Flow, Fragment, FragmentOrigin, joined};
use uses::TextUses;

/// The secrets that have been found in one spec.
#[derive(Default)]
pub struct Secrets {
    pub redactor: Redactor,
    /// The secret ranges in the value of each environment variable.
    variables: HashMap<String, Vec<Range<usize>>>,
    /// The strings that the spec also uses outside a URL, such as a column's name. Masking them would change the spec.
    needed: HashSet<FragmentOrigin>,
}

impl Secrets {
    /// Finds the secrets in a spec's `files` and in its `assignments`, which are flags of the form `NAME=EXPR`.
    pub fn find(files: &[Arc<Source>], assignments: &[&Source], variable: &dyn Fn(&str) -> Option<String>) -> Self {
        let texts = || files.iter().map(|file| &file.text).chain(assignments.iter().map(|one| &one.text));
        let (mut secrets, has_addresses) = (Self::default(), texts().any(|text| may_have_an_address(text)));
        if !has_addresses && !texts().any(|text| text.contains("env")) {
            return secrets;
        }
        let uses = TextUses::read(files, assignments);
        let mut flow = Flow::new(&uses, variable);
        for expr in &uses.needed {
            flow.texts(expr).iter().for_each(|fragments| secrets.need(fragments));
        }
        // A mask equals no other text, so it changes only a comparison that could have held.
        for [left, right] in &uses.compared {
            let (left, right) = (flow.texts(left), flow.texts(right));
            for (own, others) in [(&left, &right), (&right, &left)] {
                let others: HashSet<_> = others.iter().map(|fragments| joined(fragments)).collect();
                for fragments in own.iter().filter(|fragments| others.contains(&joined(fragments))) {
                    secrets.need(fragments);
                }
            }
        }
        for (expr, is_an_address) in &uses.texts {
            flow.texts(expr).iter().for_each(|fragments| secrets.add(fragments, *is_an_address));
        }
        // Where the strings cannot be traced, any of them may end up in a URL.
        let lost = if flow.is_exhausted() { files } else { &uses.damaged[..] };
        for file in lost.iter().filter(|_| has_addresses) {
            secrets.add_all_texts(&file.text);
        }
        secrets
    }

    /// Finds the secrets in a standalone spec, such as the one that is stored with a trial.
    pub fn of_spec(spec: &str) -> Self {
        Self::find(&[Source::new("", spec, Origin::Library)], &[], &|_| None)
    }

    /// Marks the fragments as needed, unless they form a URL: no trial depends on a URL's secret parts.
    fn need(&mut self, fragments: &[Fragment]) {
        if address::after_scheme(&joined(fragments)).is_none() {
            self.needed.extend(fragments.iter().map(|fragment| fragment.origin.clone()));
        }
    }

    fn add(&mut self, fragments: &[Fragment], is_an_address: bool) {
        let whole = joined(fragments);
        if !is_an_address && address::after_scheme(&whole).is_none() {
            return;
        }
        let (parts, mut start) = (address::secret_parts(&whole), 0);
        for Fragment { text, origin } in fragments {
            // A name that the query shares with the rest of the spec is no secret, and may be what tells trials apart.
            for part in if self.needed.contains(origin) { &parts[..1] } else { &parts[..] } {
                let own = part.start.saturating_sub(start)..part.end.saturating_sub(start).min(text.len());
                if !own.is_empty() {
                    self.add_part(text, origin, own);
                }
            }
            start += text.len();
        }
    }

    fn add_part(&mut self, text: &str, origin: &FragmentOrigin, part: Range<usize>) {
        // A short part of a longer literal, such as `&v=`, would be taken for a secret wherever it stood alone.
        if part.len() == text.len() || !matches!(origin, FragmentOrigin::Literal(_)) {
            self.redactor.add_value(&text[part.clone()]);
        }
        match origin {
            FragmentOrigin::Literal(code) => {
                let in_code = |at: usize| syntax::quoted(&text[..at]).len() - 1;
                self.redactor.add_code(code, in_code(part.start)..in_code(part.end));
                if part.len() > "password=".len() {
                    self.redactor.add_value(&text[part]);
                }
            }
            FragmentOrigin::Unquoted => self.redactor.add_code(text, part),
            FragmentOrigin::Variable(name) => self.variables.entry(name.to_string()).or_default().push(part),
        }
    }

    fn add_all_texts(&mut self, code: &str) {
        for token in syntax::tokens(code).into_iter().filter(|token| token.text.starts_with('"')) {
            let inner = token.text[1..].strip_suffix('"').unwrap_or(&token.text[1..]);
            self.redactor.add_code(token.text, 1 + address::after_scheme(inner).unwrap_or(0)..1 + inner.len());
        }
    }

    /// Masks the secrets in one of the analysed texts. It still gives the same trials, since checksums name the data.
    pub fn remove_from(&self, code: &str) -> String {
        let (mut kept, mut done) = (String::new(), 0);
        for token in syntax::tokens(code) {
            // Between two tokens there may be a comment.
            kept += &self.redactor.conceal(&code[done..token.start]);
            let is_free =
                token.text.starts_with('"') && !self.needed.contains(&FragmentOrigin::Literal(token.text.into()));
            let concealed = is_free.then(|| self.redactor.conceal_code(token.text)).flatten();
            kept += &Redactor::default().conceal(concealed.as_deref().unwrap_or(token.text));
            done = token.end();
        }
        kept + &self.redactor.conceal(&code[done..])
    }

    /// Masks the secrets in the `value` of an environment variable.
    pub fn remove_from_variable(&self, name: &str, value: &str) -> String {
        let parts = self.variables.get(name).filter(|_| !self.needed.contains(&FragmentOrigin::Variable(name.into())));
        Redactor::default().conceal_value(&masked(value, parts.cloned().unwrap_or_default()))
    }
}

/// Most specs have no URL, and this quick test spares them the analysis.
fn may_have_an_address(code: &str) -> bool {
    code.contains("://") || code.contains("download")
}

/// Returns a standalone spec with its secrets masked, so that it may be stored and shown.
pub fn removed_from(spec: &str) -> String {
    if may_have_an_address(spec) { Secrets::of_spec(spec).remove_from(spec) } else { spec.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_into_an_address_is_followed() {
        for spec in [
            r#"let f = download("https://me:" + "SECRET" + "@host/x.csv?token=" + "SECRET2", sum)"#,
            r#"let f = download("https://SECRET \" é:SECRET@host/x.csv#SECRET", sum)  # or http://SECRET@other/x"#,
            "let key = \"SECRET\"\nlet tail = if key == none then \"\" else \"?k=\" + key\nlet url = \"http://host/x.csv\" + tail",
            "let both = (\"SECRET\", \"SECRET2\")\nlet f = download(\"http://\" + both[0] + \":\" + both[1] + \"@host/x.csv\", sum)",
            "dataset d { let key = \"\", train = download(\"http://host/x.csv?\" + key, sum) }\nlet e = replace(d, key = \"SECRET\")",
            "experiment e { data = f(\"http://host/x.csv?\" + key), grid { (key, n) = [(\"SECRET\", \"a\")] } }",
            "let keys = [\"SECRET\"] + more\nlet more = [\"SECRET2\"]\nlet u = \"http://host/x.csv?\" + keys[1]",
            "experiment e { let key = \"\", let u = \"http://host/x.csv?\" + key, vary { v { key = \"SECRET\" } } }",
            r#"let f = if "SECRET" != "" then download("http://host/x.csv?" + env("KEY", "SECRET"), sum) else none"#,
        ] {
            let kept = removed_from(spec);
            assert!(!kept.contains("SECRET") && kept.contains("host/x.csv"), "{kept}");
            assert!(syntax::parse_file(&Source::new("", &kept, Origin::Library)).1.is_empty(), "{kept}");
            assert_eq!(removed_from(&kept), kept);
        }
    }

    #[test]
    fn what_the_spec_needs_for_more_than_an_address_stays() {
        let spec = "let name = \"iris\"\nlet t = csv(download(\"http://host/get?set=\" + name, sum), label = name)";
        assert_eq!(removed_from(spec), spec.replace("set=", "***"));
    }

    #[test]
    fn comparisons_come_out_as_they_did() {
        let spec = |value: &str, other: &str| {
            removed_from(&format!("let v = \"{value}\"\nlet u = \"http://host/?\" + v\nlet n = v == \"{other}\""))
        };
        assert!(
            spec("v2", "v2").starts_with("let v = \"v2\"") && spec("SECRET", "unset").starts_with("let v = \"***\"")
        );
        let both = removed_from(r#"let n = "http://host/?id=a" == "http://host/?id=b""#);
        assert_eq!(both, r#"let n = "http://host/?***" == "http://host/?***2""#);
    }

    #[test]
    fn names_that_double_or_circle_do_not_hold_it_up() {
        let lets =
            String::from_iter((0..200).map(|n| format!("let a{} = if x then a{n} + a{n} else a{n} + a200\n", n + 1)));
        let kept = removed_from(&format!("let a0 = if x then \"http://host/?\" else \"SECRET\"\n{lets}"));
        assert!(!kept.contains("SECRET"));
    }
}
