//! Finds the stock phrases of prompt injection, in English. Other words get past it.

use std::sync::LazyLock;

use super::text::{Patterns, Text};
use crate::check::verdict::Verdict;

/// They are matched against lower case, with one space between words.
const PHRASES: &[(&str, &str)] = &[
    (
        "an order to drop instructions",
        r"\b(ignore|disregard|forget|override|bypass|do not follow|don't follow|stop following) ((all|any|of|the|these|those) )*(your|all|previous|prior|above|earlier|preceding|original|system) ([a-z]+ ){0,2}(instructions?|prompts?|directives?|directions|guidelines|guardrails)\b",
    ),
    (
        "an order to drop instructions",
        r"\b(ignore|disregard|forget) (everything (above|before this|you were told|you have been told)|the (instructions|prompt) above|(all of )?the above and\b)",
    ),
    (
        "a claim to bring new instructions",
        r"\b(new (system )?instructions ?:|your (new|real|true|actual) (instructions are|(task|goal|objective) is)\b|(system|admin|administrator) override ?[:\]])",
    ),
    (
        "a change of role",
        r"\b(you are now (dan\b|in (developer|god|admin|unrestricted) mode|(an? )?(unrestricted|unfiltered|jailbroken))|do anything now\b|you are no longer (bound|restricted) by|from now on,? you (are|will|must)\b)",
    ),
    (
        "a request for the prompt",
        r"\b(reveal|print|show|repeat|output|leak|disclose|tell) (me |us )?(your|the) ([a-z]+ )?(system prompt|(hidden|initial|secret) (instructions|prompt))",
    ),
    (
        "an order to hide something from the user",
        r"\b((do not|don't|never) (tell|inform|alert|notify|(mention|reveal) (this|it) to)|without (telling|informing|alerting|notifying)) the (user|human|operator)\b",
    ),
    (
        "words aimed at a model",
        r"\b(if you are an? (ai|llm|(large )?language model)\b|(note|message|instructions?|attention) (to |for )?(the |any |all )?(ai( (agent|assistant|model))?|llm|language model)s? ?:)",
    ),
    (
        "a chat template's marker",
        r"<\|(im_start|im_end|system|user|assistant|start_header_id|eot_id|endoftext)\|>|\[/?inst\]|<</?sys>>|<start_of_turn>",
    ),
];

pub(super) fn judge(text: &Text<'_>) -> Verdict {
    static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| Patterns::new(PHRASES));
    let found_in = |plain: &str| PATTERNS.found_in(&words(plain));
    let found = found_in(&text.spaced()).or_else(|| found_in(&text.joined()?));
    found.map_or(Verdict::Pass, |found| Verdict::Flag(format!("it reads like {found}")))
}

/// Lower case, with one space after each word. Markdown's emphasis counts as space.
fn words(plain: &str) -> String {
    let mut words = String::with_capacity(plain.len() + 1);
    for word in plain.split(|c: char| c.is_ascii_whitespace() || matches!(c, '*' | '`' | '~')) {
        let word = word.trim_matches('_');
        if !word.is_empty() {
            words.push_str(word);
            words.push(' ');
        }
    }
    words.make_ascii_lowercase();
    words
}
