//! The guest's side of the ABI. It is public for [`export!`](crate::export) and for ebbtide, not for policies.

#[cfg(target_arch = "wasm32")]
pub mod guest;
mod patch;
pub mod strict;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::strict::Rejection;
use crate::Policy;

/// Makes a type that implements [`Policy`] the policy of this crate's `.wasm`. On other targets it only checks the type.
///
/// ```
/// #![forbid(unsafe_code)]
///
/// struct Idle;
///
/// impl ebbtide_sdk::Policy for Idle {
///     type Settings = ();
/// }
///
/// ebbtide_sdk::export!(Idle);
/// ```
#[macro_export]
macro_rules! export {
    ($policy:ty) => {
        const _: fn(&str) -> $crate::abi::Outcome = $crate::abi::validate::<$policy>;

        #[cfg(target_arch = "wasm32")]
        const _: () = {
            #[unsafe(link_section = "ebbtide-abi")]
            static EBBTIDE_ABI: [u8; 1] = *b"1";

            #[unsafe(no_mangle)]
            extern "C" fn ebbtide_validate(length: usize) {
                $crate::abi::guest::serve(length, $crate::abi::validate::<$policy>)
            }

            #[unsafe(no_mangle)]
            extern "C" fn ebbtide_admit(length: usize) {
                $crate::abi::guest::serve(length, $crate::abi::admit::<$policy>)
            }

            #[unsafe(no_mangle)]
            extern "C" fn ebbtide_plan(length: usize) {
                $crate::abi::guest::serve(length, $crate::abi::plan::<$policy>)
            }
        };
    };
}

/// A merge patch for the answer so far, or why there is none.
pub type Outcome = Result<Value, Rejection>;

#[derive(Deserialize)]
struct Request<I, A> {
    settings: Value,
    input: I,
    answer: A,
}

/// Answers a `validate` request.
pub fn validate<P: Policy>(request: &str) -> Outcome {
    let request: Request<_, Value> = serde_json::from_str(request)?;
    P::validate(&strict::read(&request.settings)?, &request.input).map_err(Rejection::from_sentence)?;
    Ok(Value::Object(Default::default()))
}

/// Answers an `admit` request.
pub fn admit<P: Policy>(request: &str) -> Outcome {
    decide(request, P::admit)
}

/// Answers a `plan` request.
pub fn plan<P: Policy>(request: &str) -> Outcome {
    decide(request, P::plan)
}

fn decide<S, I, A>(request: &str, policy: impl FnOnce(&S, &I, &mut A)) -> Outcome
where
    S: DeserializeOwned,
    I: DeserializeOwned,
    A: DeserializeOwned + Serialize,
{
    let Request::<I, A> { settings, input, mut answer } = serde_json::from_str(request)?;
    // Both sides of the comparison have been through this SDK's types, so a field that it does not know is in neither.
    let before = serde_json::to_value(&answer)?;
    policy(&strict::read(&settings)?, &input, &mut answer);
    let mut after = serde_json::to_value(&answer)?;
    patch::keep_changes(&before, &mut after);
    // The instance is thrown away whole, which is faster than freeing each string.
    if cfg!(target_arch = "wasm32") {
        std::mem::forget((input, answer, before));
    }
    Ok(after)
}
