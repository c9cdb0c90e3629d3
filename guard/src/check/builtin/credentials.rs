//! Finds keys and tokens by the shapes that their issuers give them.

use std::sync::LazyLock;

use super::text::{Patterns, Text};
use crate::check::verdict::Verdict;

/// Shapes that little else has.
const CERTAIN: &[(&str, &str)] = &[
    ("a MIRROR secret key", r"mirror-secret-key-v\d+:[a-z0-9]+:[0-9a-fA-F]{64}"),
    ("a MIRROR secret key", r"mirror-secret-key-invite\d+:[A-Z2-7]{32}"),
    // The first line by itself is common in code that reads keys.
    (
        "a private key",
        r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----(\s|\\[nr])*([A-Za-z0-9+/]{32}|Proc-Type:|Version:|Comment:)",
    ),
    ("an age secret key", r"AGE-SECRET-KEY-1[0-9A-Z]{58}"),
    ("an AWS access key", r"\b(AKIA|ASIA)[A-Z2-7]{16}\b"),
    ("an AWS secret key", r#"(?i:secret_?access_?key)["']?\s*[:=]\s*["']?[A-Za-z0-9+/]{40}"#),
    ("an Azure storage key", r"AccountKey=[A-Za-z0-9+/]{86}=="),
    ("a Google API key", r"\bAIza[\w-]{35}"),
    ("a Google OAuth secret", r"\b(GOCSPX-[\w-]{28}|ya29\.[\w-]{40})"),
    ("a GitHub token", r"\b(gh[opsur]_[A-Za-z0-9]{36}|github_pat_\w{60})"),
    ("a GitLab token", r"\bgl(pat|rt|dt|ptt)-[\w-]{20}"),
    ("an Anthropic key", r"\bsk-ant-[a-z]+\d\d-[\w-]{40}"),
    ("an OpenAI key", r"\bsk-((proj|svcacct|admin)-[\w-]{40}|[A-Za-z0-9]{48}\b)"),
    ("an OpenRouter key", r"\bsk-or-v1-[0-9a-f]{64}"),
    ("a Groq key", r"\bgsk_[A-Za-z0-9]{52}"),
    ("a Hugging Face token", r"\bhf_[A-Za-z0-9]{34}\b"),
    ("a LangSmith key", r"\blsv2_(pt|sk)_[0-9a-f]{32}_"),
    ("a Slack token", r"\b(xox[abeprs]|xapp)-\d+-[A-Za-z0-9-]{20}"),
    ("a Slack webhook", r"hooks\.slack\.com/services/T[A-Z0-9]+/B[A-Z0-9]+/[A-Za-z0-9]{24}"),
    ("a Stripe key", r"\b[sr]k_live_[A-Za-z0-9]{24}"),
    ("a SendGrid key", r"\bSG\.[\w-]{22}\.[\w-]{43}"),
    ("an npm token", r"\bnpm_[A-Za-z0-9]{36}\b"),
    ("a PyPI token", r"\bpypi-AgE[\w-]{50}"),
    ("a Vault token", r"\bhv[sb]\.[\w-]{24}"),
];

/// Shapes that examples and test data have too.
const LIKELY: &[(&str, &str)] = &[
    ("a JSON web token", r"\beyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{16}"),
    (
        "an authorization header",
        r#"(?i)authorization["']?\s*[:=]\s*["']?(bearer|basic) [\w+/.~-]{20}"#,
    ),
    ("a password in a URL", r#"[a-z]://[^\s/:@"]*:[^\s/@"$<{][^\s/@"]{3,}@[\w\[]"#),
    (
        "a value given to a password or key",
        r#"(?i)(password|passwd|secret|(api|secret|private)[_-]?key|(access|auth|api)[_-]?token)["']?\s*[:=]\s*["'][^\s"'$<{][^\s"']{7,}["']"#,
    ),
    (
        "a value given to a password or key",
        r"(PASSWORD|SECRET|API_?KEY|SECRET_KEY|TOKEN)=[\w+/-]{12}",
    ),
];

pub(super) fn judge(text: &Text<'_>) -> Verdict {
    static PATTERNS: LazyLock<[Patterns; 2]> =
        LazyLock::new(|| [CERTAIN, LIKELY].map(Patterns::new));
    let [certain, likely] = &*PATTERNS;
    let spaced = text.spaced();
    let joined = text.joined().unwrap_or_default();
    if let Some(found) = certain.found_in(&spaced).or_else(|| certain.found_in(&joined)) {
        return Verdict::Hold(format!("it contains {found}"));
    }
    // What is left of binary data without its other bytes has the shorter shapes by chance.
    let joined = if text.is_binary() { "" } else { &joined };
    let found = likely.found_in(&spaced).or_else(|| likely.found_in(joined));
    found.map_or(Verdict::Pass, |found| Verdict::Flag(format!("it may contain {found}")))
}
