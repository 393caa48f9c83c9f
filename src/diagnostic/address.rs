//! Finds the parts of a URL that may be secret: the credentials, and the query with the fragment.

use std::ops::Range;

/// The text that replaces a secret.
pub const MASK: &str = "***";

/// Whether `text` is only a mask, which may have a number.
pub fn is_a_mask(text: &str) -> bool {
    text.strip_prefix(MASK).is_some_and(|number| number.len() <= 4 && number.bytes().all(|byte| byte.is_ascii_digit()))
}

/// Returns the offset after `scheme://`, if `text` starts with that.
pub fn after_scheme(text: &str) -> Option<usize> {
    let (scheme, _) = text.split_once("://")?;
    let is_a_scheme = scheme.trim_start().bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte));
    is_a_scheme.then_some(scheme.len() + "://".len())
}

/// Splits off the authority of `rest`, the URL after its scheme, and whatever follows a `:` in that authority.
fn authority_and_port(rest: &str) -> (&str, Option<&str>) {
    let authority = &rest[..rest.find(['/', '?', '#']).unwrap_or(rest.len())];
    (authority, authority.split_once(':').filter(|_| !authority.starts_with('[')).map(|(_, port)| port))
}

/// Finds the `@` that ends the credentials. `rest` is the URL after its scheme.
fn end_of_credentials(rest: &str) -> Option<usize> {
    let (authority, port) = authority_and_port(rest);
    // A password that nobody has escaped may have `/`, `?`, `#` and `@`.
    let first = rest.find('@').filter(|&at| at < authority.len() || port.is_some())?;
    let end = rest[first..].find(['?', '#']).map_or(rest.len(), |length| first + length);
    let last_slash = rest[first..end].rfind('/').map(|length| first + length);
    let has_a_real_port = port.is_some_and(|port| port.parse::<u16>().is_ok());
    if has_a_real_port && first > authority.len() && (last_slash.is_none() || rest[..first].contains(['?', '#'])) {
        return None;
    }
    rest[..last_slash.unwrap_or(end)].rfind('@')
}

/// Finds the credentials and what follows `?` or `#`, without delimiters. Either may be empty, and the URL invalid.
pub fn secret_parts(address: &str) -> [Range<usize>; 2] {
    let start = after_scheme(address).unwrap_or(0);
    let rest = &address[start..];
    let (authority, port) = authority_and_port(rest);
    let lacks_its_at = port.is_some_and(|port| port.contains(char::is_alphabetic));
    let host = start + end_of_credentials(rest).unwrap_or(if lacks_its_at { authority.len() } else { 0 });
    let query = address[host..].find(['?', '#']).map_or(address.len(), |length| host + length + 1);
    [start..host, query..address.len()]
}

/// Removes the secret parts for which `goes` holds, with their delimiters.
fn without(address: &str, goes: impl Fn(&str) -> bool) -> String {
    let ([credentials, query], mut kept) = (secret_parts(address), address.to_string());
    if !query.is_empty() && goes(&address[query.clone()]) {
        kept.truncate(query.start - 1);
    }
    if !credentials.is_empty() && goes(&address[credentials.clone()]) {
        let sign = usize::from(kept[credentials.end..].starts_with('@'));
        kept.replace_range(credentials.start..credentials.end + sign, "");
    }
    kept
}

/// Returns the URL without its secret parts, so that it may be shown.
pub fn bare(address: &str) -> String {
    without(address, |_| true)
}

/// Returns the URL to request. It drops the parts that a stored spec has masked, which mean nothing to a server.
pub fn unmasked(address: &str) -> String {
    without(address, |part| part.contains(MASK))
}

/// Finds the secret parts of each URL in prose or in code, where a URL ends at a space or a quote.
pub fn secrets_in(text: &str) -> Vec<Range<usize>> {
    let (mut all, mut done) = (Vec::new(), 0);
    while let Some(start) = text[done..].find("://").map(|at| done + at) {
        let mut is_escaped = false;
        let length = text[start..].find(|c: char| {
            let ends = c.is_whitespace() || (!is_escaped && matches!(c, '"' | '`'));
            is_escaped = !is_escaped && c == '\\';
            ends
        });
        done = length.map_or(text.len(), |length| start + length);
        let parts = secret_parts(&text[start..done]).into_iter().filter(|part| !part.is_empty());
        all.extend(parts.map(|part| start + part.start..start + part.end));
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_address_has_only_its_host_and_its_path() {
        for address in [
            "https://host/a/x.csv",
            "https://me:pw@host/a/x.csv?token=abc#part",
            "https://token@host/a/x.csv#key",
            "https://me:p/w?#@host/a/x.csv",
            "https://me@lab.org:p@w/d@host/a/x.csv?to=you@there/now",
            "https://me:123/4@host/a/x.csv",
        ] {
            assert_eq!(bare(address), "https://host/a/x.csv", "{address}");
        }
        for address in ["https://host/kit@1.0/x.csv", "http://[::a]:80/x@2.png", "http://host:80/x@2.png", "http://"] {
            assert_eq!(bare(address), address);
        }
        assert_eq!(bare("http://host:80/x?to=you@there/now"), "http://host:80/x");
        assert_eq!(unmasked("https://***@host/x?raw=1"), "https://host/x?raw=1");
    }
}
