- name: Serve a Website
  hosts: localhost
  connection: local
  gather_facts: false
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
    website: "{{ lookup('ansible.builtin.env', 'WEBSITE') | from_json }}"
    site: {name: "{{ website.metadata.name }}", namespace: "{{ website.metadata.namespace }}"}
    labels: {website: "{{ site.name }}"}
  tasks:
    - name: Apply the page and its server
      kubernetes.core.k8s:
        server_side_apply: {field_manager: website, force_conflicts: true}
        apply: true
        definition:
          - apiVersion: v1
            kind: ConfigMap
            metadata: "{{ site }}"
            data:
              index.html: "{{ website.spec.html }}"
          - apiVersion: apps/v1
            kind: Deployment
            metadata: "{{ site }}"
            spec:
              selector: {matchLabels: "{{ labels }}"}
              template:
                metadata: {labels: "{{ labels }}"}
                spec:
                  containers:
                    - name: nginx
                      image: nginx:stable
                      volumeMounts: [{name: html, mountPath: /usr/share/nginx/html}]
                  volumes: [{name: html, configMap: {name: "{{ site.name }}"}}]
