//! The relays' answers to an operator, which reach `lib/inspection.ts` as the JSON that `mirror`
//! prints.

use napi_derive::napi;
use serde::Serialize;

#[napi]
pub(crate) struct PurgePreview {
    pub(crate) preview: mirrornet::PurgePreview,
}

#[napi]
impl PurgePreview {
    #[napi]
    pub fn json(&self) -> String {
        to_json(&self.preview)
    }
}

pub(crate) fn to_json(answer: &impl Serialize) -> String {
    serde_json::to_string(answer).expect("every key in an answer is a string")
}
