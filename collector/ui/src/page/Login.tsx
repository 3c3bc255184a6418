/** Sends the reader to the OIDC provider, or trades a token for a cookie. The page keeps no copy of the token. */

import { useEffect, useRef, useState } from "preact/hooks";
import { fetchSession, logIn, messageOf } from "../api";
import logo from "../logo.svg";
import type { Session } from "../model";
import { Alert } from "./Alert";

interface Props {
  /** The reader was logged in, until the collector refused a request. */
  ended: boolean;
  /** Where a login by OIDC begins, if the collector has a provider. */
  provider: string | undefined;
  /** Why the token of a link was not taken, or a login by OIDC has failed. */
  refusal: string | undefined;
  onDone: (session: Session) => void;
}

export function Login({ ended, provider, refusal, onDone }: Props) {
  const input = useRef<HTMLInputElement>(null);
  const providerLink = useRef<HTMLAnchorElement>(null);
  const [error, setError] = useState(refusal);
  const [busy, setBusy] = useState(false);
  useEffect(() => {
    document.title = "Log in · Pilotlight";
    (providerLink.current ?? input.current)?.focus();
  }, []);

  const submit = async () => {
    setBusy(true);
    try {
      await logIn(input.current?.value ?? "");
      const session = await fetchSession();
      if (session.login_required && !session.logged_in) throw new Error("the browser did not keep the cookie (allow cookies for this site)");
      onDone(session);
    } catch (cause) {
      setError(messageOf(cause));
      input.current?.select();
    }
    setBusy(false);
  };

  return (
    <main class="login">
      <form onSubmit={(event) => { event.preventDefault(); void submit(); }}>
        <h1><img src={logo} alt="" width={24} height={24} /> Log in to Pilotlight</h1>
        {ended && <p class="notice" role="note">Your login has ended: it expired, or its token was removed from the collector.</p>}
        {provider !== undefined && (
          <a ref={providerLink} class="button primary" href={`${provider}?${new URLSearchParams({ next: location.search }).toString()}`}>Log in with single sign-on</a>
        )}
        <label>{provider === undefined ? "Token" : "Or with a token"} <input ref={input} type="password" autocomplete="current-password" required /></label>
        <Alert title="Not logged in" error={error} />
        <button type="submit" class={provider === undefined ? "button primary" : "button"} disabled={busy}>Log in</button>
        <p class="hint">
          Ask whoever runs this collector for a token with the role <code>read</code>. On Kubernetes, <code>kubectl pilotlight ui</code> prints
          a link that logs you in.
        </p>
      </form>
    </main>
  );
}
