/** Shows the login form or the page, as the collector requires. */

import { useLayoutEffect, useState } from "preact/hooks";
import { access, fetchSession, logIn, logOut, messageOf } from "../api";
import type { Session } from "../model";
import { App } from "./App";
import { Login } from "./Login";

/** Also taken if the collector cannot be reached, since the page says so best. */
const OPEN: Session = { login_required: false, logged_in: false, login_ended: false, can_capture: true };
const LOGGED_OUT: Session = { login_required: true, logged_in: false, login_ended: false, can_capture: false };

/** `pilotlight ui` prints a URL with `#token=…`. It must not stay in the address bar, to be shared with a view. */
function takeToken(): string | undefined {
  const token = /^#token=(.+)$/.exec(location.hash)?.[1];
  if (token !== undefined) history.replaceState(history.state, "", location.pathname + location.search);
  return token;
}

export function Gate() {
  const [session, setSession] = useState<Session>();
  /** Why the token of a link was not taken. */
  const [refusal, setRefusal] = useState<string>();

  useLayoutEffect(() => {
    const controller = new AbortController();
    const { signal } = controller;
    const start = () => {
      const token = takeToken();
      // Asked even with a token, so that the answer which index.html preloads is not left for a later time.
      const current = fetchSession().catch(() => OPEN);
      const asked = token === undefined ? current : logIn(token).catch((cause: unknown) => {
        setRefusal(messageOf(cause));
        return current;
      });
      void asked.then(setSession);
    };
    start();
    addEventListener("hashchange", start, { signal });
    access.addEventListener("denied", () => setSession((old) => ({ ...LOGGED_OUT, login_url: old?.login_url, login_ended: old !== undefined && (old.login_ended || old.logged_in) })), { signal });
    return () => controller.abort();
  }, []);

  if (!session) return null;
  if (session.login_required && !session.logged_in) {
    return <Login key={refusal} ended={session.login_ended} provider={session.login_url} refusal={refusal ?? session.refusal} onDone={(next) => { setRefusal(undefined); setSession(next); }} />;
  }
  const leave = () => {
    logOut().then(setSession, () => alert("You are still logged in, because the collector did not answer. Try again."));
  };
  return <App canCapture={session.can_capture} onLogOut={session.logged_in ? leave : undefined} />;
}
