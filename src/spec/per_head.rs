//! Settings of a model with several output heads.

/// A setting that all heads of a model share, or that has one value for each named head.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum PerHead<T> {
    All(T),
    /// The list is never empty, and no name occurs twice.
    Each(Vec<(String, T)>),
}

impl<T> PerHead<T> {
    /// `head` is `None` for the output of a model without heads.
    pub fn get(&self, head: Option<&str>) -> Option<&T> {
        self.iter().find(|(name, _)| name.is_none() || *name == head).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Option<&str>, &T)> {
        let (all, each) = match self {
            Self::All(value) => (Some((None, value)), &[][..]),
            Self::Each(named) => (None, &named[..]),
        };
        all.into_iter().chain(each.iter().map(|(name, value)| (Some(name.as_str()), value)))
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.iter().map(|(_, value)| value)
    }

    pub fn first(&self) -> &T {
        self.values().next().expect("there is at least one head")
    }

    /// Returns the names of the heads, or nothing where all heads share the value.
    pub fn names(&self) -> Vec<&str> {
        self.iter().filter_map(|(name, _)| name).collect()
    }

    pub fn try_map<U, E>(&self, mut convert: impl FnMut(Option<&str>, &T) -> Result<U, E>) -> Result<PerHead<U>, E> {
        Ok(match self {
            Self::All(value) => PerHead::All(convert(None, value)?),
            Self::Each(named) => {
                let each = named.iter().map(|(name, value)| Ok((name.clone(), convert(Some(name), value)?)));
                PerHead::Each(each.collect::<Result<_, E>>()?)
            }
        })
    }

    pub fn map<U>(&self, mut convert: impl FnMut(Option<&str>, &T) -> U) -> PerHead<U> {
        let Ok(converted) = self.try_map(|name, value| Ok::<_, std::convert::Infallible>(convert(name, value)));
        converted
    }
}
