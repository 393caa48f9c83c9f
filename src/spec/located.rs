//! A setting together with the place where the spec gives it.

use std::ops::Deref;

use crate::diagnostic::Span;

/// A setting with its span, for a later stage to report errors at. The span is ignored in comparisons and hashes.
#[derive(Clone)]
pub struct Located<T> {
    pub value: T,
    pub span: Span,
}

impl<T> Located<T> {
    pub fn new(value: T, span: &Span) -> Self {
        Self { value, span: span.clone() }
    }

    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Located<U> {
        Located { value: convert(self.value), span: self.span }
    }
}

impl<T> Located<Option<T>> {
    pub fn transpose(self) -> Option<Located<T>> {
        Some(Located { value: self.value?, span: self.span })
    }
}

impl<T: PartialEq> PartialEq for Located<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T: std::fmt::Debug> std::fmt::Debug for Located<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.value.fmt(f)
    }
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}
