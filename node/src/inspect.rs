//! The relays' answers to an operator, which reach `lib/inspection.ts` as the JSON that `mirror`
//! prints.

use mirrornet_agent::to_json;
use napi_derive::napi;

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
