import { render } from "preact";

render(<h1>Pilotlight</h1>, document.body);
