//! The guest's side of the ABI. It is public for [`export!`](crate::export) and for ebbtide, not for policies.

#[cfg(target_arch = "wasm32")]
pub mod guest;
mod patch;
pub mod read;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::read::Rejection;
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

#[derive(serde::Deserialize)]
struct Request<I> {
    settings: Value,
    input: I,
    answer: Value,
}

fn parse<I: DeserializeOwned>(request: &str) -> Result<Request<I>, Rejection> {
    if cfg!(feature = "fast") {
        return Ok(serde_json::from_str(request)?);
    }
    let mut request: Value = serde_json::from_str(request)?;
    let mut take = |key| request.get_mut(key).map(Value::take).unwrap_or_default();
    Ok(Request { settings: take("settings"), answer: take("answer"), input: read::leniently(leak(take("input")))? })
}

/// Answers a `validate` request.
pub fn validate<P: Policy>(request: &str) -> Outcome {
    let request = parse(request)?;
    P::validate(&read::strictly(&request.settings)?, &request.input).map_err(Rejection::from_sentence)?;
    Ok(Value::Object(Default::default()))
}

/// Answers an `admit` request.
pub fn admit<P: Policy>(request: &str) -> Outcome {
    decide(request, P::admit)
}

/// Answers a `plan` request.
pub fn plan<P: Policy>(request: &str) -> Outcome {
    decide(request, crate::progress::plan::<P>)
}

fn decide<S, I, A>(request: &str, policy: impl FnOnce(&S, &I, &mut A)) -> Outcome
where
    S: DeserializeOwned,
    I: DeserializeOwned,
    A: DeserializeOwned + Serialize,
{
    let request = leak(parse(request)?);
    let answer: &mut A = leak(read::leniently(&request.answer)?);
    // Both sides of the comparison have been through this SDK's types, so a field that it does not know is in neither.
    let before = leak(serde_json::to_value(&*answer)?);
    policy(leak(read::strictly(&request.settings)?), &request.input, answer);
    let mut after = serde_json::to_value(&*answer)?;
    patch::keep_changes(before, &mut after);
    Ok(after)
}

/// The instance is thrown away whole, which takes less time and less code than freeing each string.
fn leak<'a, T: 'a>(value: T) -> &'a mut T {
    Box::leak(Box::new(value))
}
