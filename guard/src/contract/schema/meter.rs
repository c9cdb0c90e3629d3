//! Stops a validation that takes too many steps or too much stack.
//!
//! No property of a schema that refers to itself says how long it takes over a payload. But the
//! validator cannot go far without looking at the payload, so it is given one that counts each
//! look. Steps are counted rather than time, so that a busy machine gives the same verdict.

use std::{borrow::Cow, cell::Cell, collections::HashSet, io, panic, ptr, slice, thread};

use jsonschema::{
    JsonType,
    json::{Array, Json, Node, NodeIdentity, Object, cmp},
};
use serde_json::{Map, Number, Value, map};

/// The stack of a validation's thread. Only what is used takes memory.
const STACK: usize = 64 << 20;
/// How much of it may be in use at a step. The rest is for what lies between two steps, which is
/// at most each of the schema's references once.
const MAX_STACK_USED: usize = 16 << 20;
/// How much text one step reads.
const BYTES_PER_STEP: usize = 16;
/// How much of the stack one step describes.
const STACK_PER_STEP: usize = 64;
/// What it costs to ask which value this is, since the validator then remembers a result for it.
const IDENTITY_STEPS: usize = 8;

thread_local! {
    static STEPS_LEFT: Cell<usize> = const { Cell::new(0) };
    static STACK_BASE: Cell<usize> = const { Cell::new(0) };
}

/// The work was stopped at a limit.
pub(super) struct Exhausted;

/// Runs `work` on a thread with a stack of known size, which [`within`] needs.
pub(super) fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().name("contract".into()).stack_size(STACK);
        let joined = builder.spawn_scoped(scope, work)?.join();
        Ok(joined.unwrap_or_else(|panic| panic::resume_unwind(panic)))
    })
}

/// Runs `work` until it has taken `steps` over [`Metered`] values.
pub(super) fn within<T>(steps: usize, work: impl FnOnce() -> T) -> Result<T, Exhausted> {
    STEPS_LEFT.set(steps);
    STACK_BASE.set(stack_position());
    // The validator keeps the state of a run on the stack, so none is left half changed.
    panic::catch_unwind(panic::AssertUnwindSafe(work)).map_err(|cause| match cause.downcast() {
        Ok(exhausted) => *exhausted,
        Err(panic) => panic::resume_unwind(panic),
    })
}

/// The steps that it takes to read all of `value` once.
pub(super) fn steps_in(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len() / BYTES_PER_STEP,
        Value::Array(items) => items.iter().map(steps_in).sum(),
        Value::Object(members) => {
            members.iter().map(|(key, value)| key.len() / BYTES_PER_STEP + steps_in(value)).sum()
        }
        _ => 0,
    }
}

/// The validator has no way to be told to stop, so this unwinds to [`within`]. That is no panic:
/// it runs no hook and prints nothing.
fn spend(steps: usize) {
    match STEPS_LEFT.get().checked_sub(steps) {
        Some(left) if stack_used() <= MAX_STACK_USED => STEPS_LEFT.set(left),
        _ => panic::resume_unwind(Box::new(Exhausted)),
    }
}

fn stack_used() -> usize {
    STACK_BASE.get().abs_diff(stack_position())
}

fn stack_position() -> usize {
    let local = 0_u8;
    ptr::from_ref(&local).addr()
}

/// A part of a payload.
#[derive(Clone, Copy)]
pub(super) struct Metered<T>(pub(super) T);

/// Names [`Metered`] values to the validator.
pub(super) struct MeteredJson;

impl Json for MeteredJson {
    type Node<'a> = Metered<&'a Value>;
    type PreparedKey = String;
    type StringBuffer = ();

    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.into()
    }

    fn with_string_node<T>((): &mut (), text: &str, f: impl FnOnce(Self::Node<'_>) -> T) -> T {
        f(Metered(&text.into()))
    }
}

impl<'a> Metered<&'a Value> {
    fn look(&self) -> &'a Value {
        spend(1);
        self.0
    }
}

impl<'a> Node<'a, MeteredJson> for Metered<&'a Value> {
    type Object = Metered<&'a Map<String, Value>>;
    type Array = Metered<&'a [Value]>;
    type Number = &'a Number;

    fn as_object(&self) -> Option<Self::Object> {
        self.look().as_object().map(Metered)
    }

    fn as_array(&self) -> Option<Self::Array> {
        self.look().as_array().map(|items| Metered(items.as_slice()))
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        let text = self.look().as_str()?;
        spend(text.len() / BYTES_PER_STEP);
        Some(text.into())
    }

    fn as_number(&self) -> Option<&'a Number> {
        self.look().as_number()
    }

    fn as_boolean(&self) -> Option<bool> {
        self.look().as_bool()
    }

    fn is_null(&self) -> bool {
        self.look().is_null()
    }

    fn json_type(&self) -> JsonType {
        JsonType::from(self.look())
    }

    fn equals_value(&self, expected: &Value) -> bool {
        spend(steps_in(expected));
        cmp::equal(self.0, expected)
    }

    /// The validator asks for this to describe a fault, and writes out each reference that led
    /// there.
    fn to_value(&self) -> Cow<'a, Value> {
        spend(steps_in(self.0) + stack_used() / STACK_PER_STEP);
        Cow::Borrowed(self.0)
    }

    fn identity(&self) -> Option<NodeIdentity> {
        spend(IDENTITY_STEPS);
        Some(NodeIdentity::new(ptr::from_ref(self.0).addr()))
    }
}

impl<'a> Object<'a, MeteredJson> for Metered<&'a Map<String, Value>> {
    type Node = Metered<&'a Value>;
    type MemberName = &'a str;
    type MembersIter = Metered<map::Iter<'a>>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, key: &String) -> Option<Self::Node> {
        spend(1);
        self.0.get(key).map(Metered)
    }

    fn members(&self) -> Self::MembersIter {
        Metered(self.0.iter())
    }
}

impl<'a> Iterator for Metered<map::Iter<'a>> {
    type Item = (&'a str, Metered<&'a Value>);

    fn next(&mut self) -> Option<Self::Item> {
        let (key, value) = self.0.next()?;
        spend(1 + key.len() / BYTES_PER_STEP);
        Some((key, Metered(value)))
    }
}

impl<'a> Array<'a, MeteredJson> for Metered<&'a [Value]> {
    type Node = Metered<&'a Value>;
    type ElementsIter = Metered<slice::Iter<'a, Value>>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn elements(&self) -> Self::ElementsIter {
        Metered(self.0.iter())
    }

    /// A canonical payload writes equal numbers alike, so its values can be hashed as they are.
    /// The validator's own hash is the same for arrays that differ only in their brackets.
    fn is_unique(&self) -> bool {
        spend(self.0.iter().map(steps_in).sum());
        self.0.iter().collect::<HashSet<_>>().len() == self.0.len()
    }
}

impl<'a> Iterator for Metered<slice::Iter<'a, Value>> {
    type Item = Metered<&'a Value>;

    fn next(&mut self) -> Option<Self::Item> {
        spend(1);
        self.0.next().map(Metered)
    }
}
