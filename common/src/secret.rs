//! Keeps a secret key out of messages, whatever it was given in place of.

use crate::key::SECRET_FAMILY;

/// Whether `text` has a secret key's written form anywhere in it.
pub fn is_in(text: &str) -> bool {
    text.contains(SECRET_FAMILY)
}

/// `text` with a placeholder for each secret key in it.
pub fn redact(text: &str) -> String {
    let mut pieces = text.split(SECRET_FAMILY);
    let mut kept = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        kept += "<a secret key>";
        kept += piece.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == ':');
    }
    kept
}

/// As much of some bad input as an error repeats: 128 characters, and no secret key.
pub fn excerpt(text: &str) -> String {
    redact(&text.chars().take(128).collect::<String>())
}

#[cfg(test)]
mod tests {
    use crate::{
        Address, Name, SecretKey,
        labels::{Kind, Tier},
        policy::Scope,
    };

    #[test]
    fn no_parser_repeats_a_secret_key() {
        let key = SecretKey::from_seed([0xab; 32]).to_file_text();
        for text in [key.to_string(), format!("bob/{}", *key), format!("'{0}' {0}", key.trim())] {
            for error in [
                format!("{:?}", text.parse::<Name>()),
                format!("{:?}", text.parse::<Address>()),
                format!("{:?}", text.parse::<Kind>()),
                format!("{:?}", text.parse::<Scope>()),
                format!("{:?}", text.parse::<Tier>()),
            ] {
                assert!(error.contains("<a secret key>") && !error.contains("abab"), "{error}");
            }
        }
    }
}
